//! `debug_traceCall`: its options, and the choice of tracer.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    BlockOverrides, CallError, CallRequest, Session, StateOverride, call_trace, struct_log,
};

/// The last parameter of `debug_traceCall`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object of tracing options")]
pub struct TraceOptions {
    tracer: Option<String>,
    tracer_config: Option<Value>,
    state_overrides: Option<StateOverride>,
    block_overrides: Option<BlockOverrides>,
    tx_index: Option<Value>,
    #[serde(flatten)]
    struct_log: struct_log::Options,
}

impl TraceOptions {
    fn config<T: DeserializeOwned + Default>(&self) -> Result<T, CallError> {
        let Some(config) = &self.tracer_config else { return Ok(T::default()) };
        T::deserialize(config).map_err(|error| CallError::Params(format!("tracerConfig: {error}")))
    }
}

impl Session<'_> {
    /// `debug_traceCall`, as JSON. Tracers other than the default, `callTracer` and
    /// `prestateTracer` are [`CallError::Unsupported`], and so is `txIndex`.
    pub fn trace(
        &mut self,
        request: &CallRequest,
        options: &TraceOptions,
    ) -> Result<Vec<u8>, CallError> {
        if options.tx_index.is_some() {
            return Err(CallError::Unsupported("a query node cannot trace within a block".into()));
        }
        self.apply_overrides(options.state_overrides.as_ref(), options.block_overrides.as_ref())?;
        let message = self.message(request)?;
        let failed = |error: CallError| error.reword(|text, _| format!("tracing failed: {text}"));
        let json = match options.tracer.as_deref() {
            None => return self.struct_log(message, options.struct_log).map_err(failed),
            Some("callTracer") => {
                let config = options.config()?;
                call_trace::write(&self.run_framed(message).map_err(failed)?.1, config)
            }
            Some("prestateTracer") => {
                serde_json::to_vec(&self.prestate(message, options.config()?).map_err(failed)?)
            }
            Some(_) => {
                let known =
                    "a query node has only callTracer, prestateTracer and the default tracer";
                return Err(CallError::Unsupported(known.into()));
            }
        };
        Ok(json.expect("keys are strings"))
    }
}
