//! The values of flags.

use std::time::Duration;

/// Units are powers of 1024 however they are spelled, and a bare number is MiB.
pub(super) fn mebibytes(text: &str) -> Result<u32, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(char::is_alphabetic);
    let unit = match &lower[number.len()..] {
        "" | "m" | "mb" | "mi" | "mib" => Some(1),
        "g" | "gb" | "gi" | "gib" => Some(1024),
        _ => None,
    };
    unit.and_then(|unit| number.trim().parse::<u32>().ok()?.checked_mul(unit))
        .ok_or_else(|| "expected a whole number of M or G, such as 512M or 2G".to_owned())
}

pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a number of seconds above zero".to_owned())
}

pub(super) fn pair(text: &str) -> Result<(String, String), String> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::mebibytes;

    #[test]
    fn sizes_read_as_people_write_them() {
        for text in ["2048", "2048M", "2g", "2 GiB", "2GB", "2Gi"] {
            assert_eq!(mebibytes(text), Ok(2048), "{text}");
        }
        for text in ["", "G", "1.5G", "-1", "2T", "4194304G", "2é"] {
            assert!(mebibytes(text).is_err(), "{text}");
        }
    }
}
