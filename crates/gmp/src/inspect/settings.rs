//! The environment variables that turn reports on.

use crate::ConfigError;
use crate::runtime::variable;
use crate::trace::TraceFile;
use std::time::Duration;

/// What the environment asks of one runtime.
pub(crate) struct Settings {
    pub(super) schedtrace: Option<Duration>,
    pub(super) stall: Option<Duration>,
    pub(super) dump_on_sigquit: bool,
    pub(crate) trace: Option<TraceFile>,
}

impl Settings {
    pub(crate) fn from_env() -> Result<Self, ConfigError> {
        Ok(Self {
            schedtrace: period("GMP_SCHEDTRACE", "ms", "milliseconds, such as 500 or 2s")?,
            stall: period("GMP_STALL", "s", "seconds, such as 5, 0.5 or 200ms")?,
            dump_on_sigquit: dump_on_sigquit()?,
            trace: TraceFile::from_env()?,
        })
    }
}

fn is_off(text: &str) -> bool {
    ["0", "off", "no", "false"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word))
}

fn dump_on_sigquit() -> Result<bool, ConfigError> {
    const NAME: &str = "GMP_SIGQUIT";
    match variable(NAME).filter(|text| !is_off(text)) {
        None => Ok(false),
        Some(text) if text.eq_ignore_ascii_case("dump") => Ok(true),
        Some(text) => Err(ConfigError::setting(NAME, text, "it must be dump or off")),
    }
}

fn period(name: &str, unit: &str, expected: &str) -> Result<Option<Duration>, ConfigError> {
    let Some(text) = variable(name).filter(|text| !is_off(text)) else {
        return Ok(None);
    };
    let bad = || {
        ConfigError::setting(
            name,
            &text,
            format_args!("it must be a number of {expected}"),
        )
    };
    let period = parse_duration(&text, unit).ok_or_else(bad)?;
    Ok(Some(period).filter(|period| !period.is_zero()))
}

/// A number, which may have a fraction, and perhaps a unit.
fn parse_duration(text: &str, default_unit: &str) -> Option<Duration> {
    let text = text.to_ascii_lowercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = Some(&text[number.len()..]).filter(|unit| !unit.is_empty());
    let seconds = match unit.unwrap_or(default_unit) {
        "ms" | "msec" | "millis" => 0.001,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" => 3600.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        let millis = |text| parse_duration(text, "s").map(|time| time.as_millis());
        for (text, right) in [
            ("5", 5_000),
            (".5", 500),
            ("250ms", 250),
            ("1.5 S", 1_500),
            ("2m", 120_000),
            ("1e1", 10_000),
        ] {
            assert_eq!(millis(text), Some(right), "{text}");
        }
        for text in [
            "-1", "s", "nan", "inf", "1e99", "5 apples", "1,5", "1m30s", "é",
        ] {
            assert_eq!(millis(text), None, "{text}");
        }
    }
}
