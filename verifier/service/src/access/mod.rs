//! The one place that decides who may do what.
//!
//! The store changes nothing without a [`Permit`] or a [`Guest`], and only this module makes them.

mod client;
mod guest;

pub(crate) use client::{Action, Caller, Permit};
pub(crate) use guest::{Guest, GuestConnection, Unfit};
