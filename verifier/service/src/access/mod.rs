//! The one place that decides who may do what.
//!
//! The store changes nothing without a [`Permit`], a [`Guest`], a [`Claimed`], a [`LeaseHolder`] or a
//! [`Consented`], and only this module makes them.

mod claimed;
mod client;
mod consent;
mod guest;
mod methods;

pub(crate) use claimed::{Claimed, LeaseHolder};
pub(crate) use client::{Action, Caller, Permit};
pub(crate) use consent::{Consented, Outcome};
pub(crate) use guest::{FailedAppraisal, Guest, GuestConnection, Purpose};
pub(crate) use methods::Method;
