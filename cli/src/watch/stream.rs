//! The one timestamped stream that every source writes to.

use std::{
    collections::BTreeMap,
    io::Write,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

use stackturn_core::{Timestamp, text::one_line};
use stackturn_pipeline::runner::Log;

const COLOURS: [u8; 10] = [36, 35, 33, 32, 34, 96, 95, 93, 92, 94];

pub struct Stream {
    coloured: bool,
    /// Lines a second for each runtime log.
    rate: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    labels: Vec<String>,
    filter: String,
    /// Lines from each runtime log in this second.
    counts: BTreeMap<String, usize>,
}

impl Stream {
    pub fn new(rate: usize) -> Arc<Self> {
        Arc::new(Self { coloured: crate::terminal::colours(&std::io::stdout()), rate, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn say(&self, label: &str, text: &str) {
        let mut state = self.state();
        let number = state.labels.iter().position(|known| known == label).unwrap_or(state.labels.len());
        if number == state.labels.len() {
            state.labels.push(label.to_owned());
        }
        let time = Timestamp::from(SystemTime::now()).to_string();
        let label = one_line(label);
        let start = if self.coloured {
            format!("\x1b[2m{}\x1b[0m \x1b[{}m{label:9}\x1b[0m", &time[11..], COLOURS[number % COLOURS.len()])
        } else {
            format!("{} {label:9}", &time[11..])
        };
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let _ = writeln!(std::io::stdout(), "{start} {}", one_line(line));
        }
    }

    /// For the build and for Pulumi, which are never filtered or dropped.
    pub fn sink(self: &Arc<Self>, label: &'static str) -> Log {
        let stream = self.clone();
        Arc::new(move |line| stream.say(label, line))
    }

    pub fn limited_sink(self: &Arc<Self>, label: String) -> Log {
        let stream = self.clone();
        Arc::new(move |line| {
            let mut state = stream.state();
            if [label.as_str(), line].iter().any(|text| text.to_lowercase().contains(&state.filter)) {
                let count = state.counts.entry(label.clone()).or_default();
                *count += 1;
                let within_rate = *count <= stream.rate;
                drop(state);
                if within_rate {
                    stream.say(&label, line);
                }
            }
        })
    }

    pub fn set_filter(&self, filter: &str) {
        self.state().filter = filter.to_lowercase();
    }

    /// Call once a second.
    pub fn count_dropped(&self) {
        let counts = std::mem::take(&mut self.state().counts);
        for (label, count) in counts.into_iter().filter(|(_, count)| *count > self.rate) {
            self.say(&label, &format!("… {} lines dropped", count - self.rate));
        }
    }
}
