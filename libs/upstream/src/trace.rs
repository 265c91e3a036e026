//! OpenTelemetry spans for calls. Until [`enable`], each function here costs one load.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::future::Either;
pub use opentelemetry::trace::SpanKind;
use opentelemetry::{
    Context, KeyValue, global,
    propagation::TextMapPropagator,
    trace::{FutureExt, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;

/// The header that names a caller's span.
pub const PARENT: &str = "traceparent";
static ENABLED: AtomicBool = AtomicBool::new(false);

/// Sends spans to the global tracer provider from now on.
pub fn enable() {
    ENABLED.store(true, Relaxed);
}

/// Whether spans are made.
pub fn is_enabled() -> bool {
    ENABLED.load(Relaxed)
}

/// Runs `work` in a span. Its parent is the one that `parent` names, else the current one.
pub fn span<F: Future>(
    name: &'static str,
    kind: SpanKind,
    parent: Option<&str>,
    work: F,
) -> impl Future<Output = F::Output> + use<F> {
    if !is_enabled() {
        return Either::Left(work);
    }
    let carrier: HashMap<_, _> =
        parent.map(|text| (PARENT.to_owned(), text.to_owned())).into_iter().collect();
    let (parent, tracer) =
        (TraceContextPropagator::new().extract(&carrier), global::tracer("sapwood"));
    let span = tracer.span_builder(name).with_kind(kind).start_with_context(&tracer, &parent);
    Either::Right(Box::pin(work.with_context(parent.with_span(span))))
}

/// Adds an attribute to the current span.
pub fn note(name: &'static str, value: impl FnOnce() -> String) {
    if is_enabled() {
        Context::map_current(|context| context.span().set_attribute(KeyValue::new(name, value())));
    }
}

/// Marks the current span as failed.
pub fn fail(error: &impl ToString) {
    if is_enabled() {
        Context::map_current(|context| context.span().set_status(Status::error(error.to_string())));
    }
}

/// Whether the current span is being recorded.
pub(crate) fn is_sampled() -> bool {
    is_enabled() && Context::map_current(|context| context.span().is_recording())
}

/// The current span, for [`PARENT`].
pub(crate) fn current() -> Option<String> {
    let mut carrier = is_enabled().then(HashMap::new)?;
    TraceContextPropagator::new().inject(&mut carrier);
    carrier.remove(PARENT)
}
