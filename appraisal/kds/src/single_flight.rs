//! Single-flight lookups: concurrent callers with the same key share one request, and its outcome
//! is reused for a while.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::Limits;
use crate::error::Failure;

const MAX_REMEMBERED: usize = 1024;
/// Each waiting call ties up one of the caller's threads.
const MAX_WAITING: usize = 128;

/// The outcome, and the time until which it is reused.
type Flight<T> = Arc<OnceLock<(Result<T, Failure>, Instant)>>;

pub(crate) struct SingleFlight<T> {
    remember: Duration,
    table: Mutex<HashMap<String, Flight<T>>>,
}

impl<T: Clone> SingleFlight<T> {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self { remember: limits.remember, table: Mutex::default() }
    }

    pub(crate) fn share(
        &self,
        key: &str,
        look_up: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let flight = self.join(key)?;
        let (outcome, _) = flight.get_or_init(|| {
            let outcome = look_up();
            let reuse_for = match &outcome {
                Err(Failure::Throttled { pause, .. }) => *pause,
                // The service was not asked, so nothing is known of this key.
                Err(Failure::Busy) => Duration::ZERO,
                _ => self.remember,
            };
            (outcome, Instant::now() + reuse_for)
        });
        outcome.clone()
    }

    pub(crate) fn is_under_way(&self, key: &str) -> bool {
        self.table().get(key).is_some_and(|flight| flight.get().is_none())
    }

    fn join(&self, key: &str) -> Result<Flight<T>, Failure> {
        let mut table = self.table();
        let now = Instant::now();
        let end = |flight: &Flight<T>| flight.get().map(|(_, until)| *until);
        table.retain(|_, flight| end(flight).is_none_or(|until| now < until));
        if let Some(finished) = table.get(key).filter(|flight| end(flight).is_some()) {
            return Ok(Arc::clone(finished));
        }
        let under_way = table.values().filter(|flight| end(flight).is_none());
        if under_way.map(|flight| Arc::strong_count(flight) - 1).sum::<usize>() >= MAX_WAITING {
            return Err(Failure::Busy);
        }
        if table.len() >= MAX_REMEMBERED {
            let first_to_end = table.values().filter_map(end).min();
            table.retain(|_, flight| end(flight).is_none() || end(flight) != first_to_end);
        }
        Ok(Arc::clone(table.entry(key.to_owned()).or_default()))
    }

    fn table(&self) -> MutexGuard<'_, HashMap<String, Flight<T>>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn lookups() -> SingleFlight<u8> {
        SingleFlight::new(&Limits { remember: HOUR, ..Limits::default() })
    }

    #[test]
    fn remembered_failures_are_bounded() {
        let lookups = lookups();
        for key in 0..MAX_REMEMBERED + 10 {
            lookups.share(&key.to_string(), || Err(Failure::Unknown)).unwrap_err();
        }
        assert!(lookups.table().len() <= MAX_REMEMBERED);
        let latest = (MAX_REMEMBERED + 9).to_string();
        assert_eq!(lookups.share(&latest, || Ok(1)), Err(Failure::Unknown));
    }

    #[test]
    fn waiting_callers_are_bounded_and_known_answers_still_flow() {
        let lookups = lookups();
        lookups.share("known", || Ok(1)).unwrap();
        let waiting: Vec<_> = (0..MAX_WAITING).map(|_| lookups.join("hung").unwrap()).collect();
        assert_eq!(lookups.share("new", || Ok(2)), Err(Failure::Busy));
        assert_eq!(lookups.share("known", || Ok(2)), Ok(1));
        drop(waiting);
        assert_eq!(lookups.share("new", || Ok(2)), Ok(2));
    }
}
