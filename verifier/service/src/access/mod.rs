//! The one place that decides who may do what.
//!
//! The store changes nothing without a [`Permit`], a [`Guest`] or a [`Claimed`], and only this
//! module makes them.

mod claimed;
mod client;
mod guest;
mod methods;

pub(crate) use claimed::Claimed;
pub(crate) use client::{Action, Caller, Permit};
pub(crate) use guest::{Guest, GuestConnection, Unfit};
pub(crate) use methods::Method;
