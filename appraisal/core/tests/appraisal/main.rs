//! Appraisal of real hardware's evidence, and of a fake AMD's with one fault at a time.
#![cfg(test)]

mod acceptance;
mod authenticity;
mod hardware;
mod lookups;
mod parsers;
mod policy;
mod scene;
