//! The one place that decides who may do what.
//!
//! The store changes nothing without a [`Permit`], a [`Guest`], a [`Claimed`], a [`Holder`] or a
//! [`Consented`], and only this module makes them.

mod claimed;
mod client;
mod consent;
mod guest;
mod methods;

pub(crate) use claimed::{Claimed, Holder};
pub(crate) use client::{Action, Caller, Permit};
pub(crate) use consent::{Consented, Outcome};
pub(crate) use guest::{Guest, GuestConnection, Purpose, Unfit};
pub(crate) use methods::Method;
