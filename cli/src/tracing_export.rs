//! Sends spans to an OpenTelemetry collector.

use anyhow::{Context, Result};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{Sampler, SdkTracerProvider},
};

use crate::settings::Settings;

/// Starts exporting if the settings ask for it. The exporter blocks, so call it outside a runtime.
pub(crate) fn start(settings: &Settings) -> Result<Option<SdkTracerProvider>> {
    let Some(given) = settings.records.otlp_url.as_ref().map(|url| url.reveal()) else {
        return Ok(None);
    };
    let given = if given.contains("://") { given } else { format!("http://{given}") };
    let mut url = url::Url::parse(&given).context("--otlp-url")?;
    if url.path() == "/" {
        url.set_path("/v1/traces");
    }
    let exporter = SpanExporter::builder().with_http().with_endpoint(url).build();
    let sampler =
        Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(settings.records.trace_ratio)));
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter.ok().context("--otlp-url is not a collector's URL")?)
        .with_sampler(sampler)
        .with_resource(Resource::builder().with_service_name("sapwood").build())
        .build();
    opentelemetry::global::set_tracer_provider(provider.clone());
    sapwood_upstream::trace::enable();
    Ok(Some(provider))
}
