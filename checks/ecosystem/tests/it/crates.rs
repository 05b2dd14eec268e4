//! Popular crates, unoptimised and on the default stack.

use crate::support::scaled;
use crate::{crowd, wait};
use rand::Rng;
use rayon::prelude::*;
use std::collections::HashSet;
use std::hint::black_box;
use std::sync::{Arc, Mutex};
use tracing::span::{Attributes, Id};
use tracing::{Event, Subscriber, field};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

/// The `id` field of a span or an event.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Label(u64);

impl field::Visit for Label {
    fn record_u64(&mut self, _: &field::Field, value: u64) {
        self.0 = value;
    }

    fn record_debug(&mut self, _: &field::Field, _: &dyn std::fmt::Debug) {}
}

/// Keeps, for each event, its label and those of the spans round it.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<Vec<Label>>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut label = Label::default();
        attributes.record(&mut label);
        context.span(id).unwrap().extensions_mut().insert(label);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut labels = vec![Label::default()];
        event.record(&mut labels[0]);
        let spans = context.event_scope(event).into_iter().flatten();
        labels.extend(spans.map(|span| *span.extensions().get::<Label>().unwrap()));
        self.0.lock().unwrap().push(labels);
    }
}

#[test]
fn a_tracing_span_that_is_entered_across_a_wait_holds_only_its_own_events() {
    let (count, recorder) = (scaled(300, 30), Recorder::default());
    let subscriber = tracing_subscriber::registry().with(recorder.clone());
    tracing::subscriber::set_global_default(subscriber).unwrap();
    crowd(count, |id| {
        let _entered = tracing::info_span!("request", id).entered();
        for _ in 0..5 {
            wait();
            tracing::info!(id);
        }
    });
    let events = recorder.0.lock().unwrap();
    assert_eq!(events.len(), 5 * count);
    for labels in events.iter() {
        assert_eq!(labels[1..], labels[..1]);
    }
}

#[test]
fn regex_compiles_and_matches() {
    let shared = regex::Regex::new(r"(\w+)@(\d+)").unwrap();
    crowd(30, |id| {
        let nested = format!("{}n{id}{}", "(".repeat(50), ")".repeat(50));
        let own = regex::Regex::new(&nested).unwrap();
        let text = format!("to n{id}@{id}.");
        wait();
        assert_eq!(&own.captures(&text).unwrap()[50], format!("n{id}"));
        assert_eq!(&shared.captures(&text).unwrap()[2], id.to_string());
    });
}

#[test]
fn rands_thread_generator_may_be_held_across_a_wait() {
    let (count, drawn) = (scaled(200, 30), Mutex::new(HashSet::new()));
    crowd(count, |_| {
        let mut generator = rand::rng();
        for _ in 0..10 {
            wait();
            drawn.lock().unwrap().insert(generator.random::<u128>());
        }
    });
    assert_eq!(drawn.into_inner().unwrap().len(), 10 * count);
}

#[test]
fn serde_json_reads_and_writes_a_hundred_levels() {
    crowd(30, |id| {
        let text = format!("{}{id}{}", r#"[{"a":"#.repeat(50), "}]".repeat(50));
        let value: serde_json::Value = serde_json::from_str(&text).unwrap();
        wait();
        assert_eq!(value.to_string(), text);
    });
}

#[test]
fn rayon_serves_goroutines_and_may_wait_for_them() {
    crowd(50, |id| {
        let sum: usize = (0..1000).into_par_iter().map(|n| n * id).sum();
        assert_eq!(sum, 499_500 * id);
        let (sender, receiver) = gmp::chan::bounded(0);
        rayon::spawn(move || sender.send(id).unwrap());
        assert_eq!(receiver.recv(), Ok(id));
    });
}

#[test]
fn stacker_grows_the_stack_and_the_goroutine_may_wait_on_the_new_one() {
    fn descend(depth: usize) -> usize {
        stacker::maybe_grow(64 << 10, 1 << 20, || {
            let frame = black_box([depth; 512]);
            if depth.is_multiple_of(100) {
                wait();
            }
            depth.checked_sub(1).map_or(0, descend) + black_box(&frame)[511]
        })
    }
    crowd(8, |_| {
        let left = stacker::remaining_stack().unwrap();
        assert!((900 << 10..2 << 20).contains(&left), "{left}");
        assert_eq!(descend(1000), 500_500);
    });
}
