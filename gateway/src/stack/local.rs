//! Answers what the confirmed head decides: the chain's id and height, and Leafage's block lookups.

use bytes::Bytes;
use sapwood_chain::json;
use serde_json::json;

use super::{Answer, Call, Next, Outcome};
use crate::{
    error::Error,
    rpc::{Method, Route, positional},
};

pub(super) async fn answer(call: Call, next: impl Next<Call>) -> Outcome {
    if call.method.spec.route != Route::Local {
        return next.run(call).await;
    }
    let chain = &call.client.chain;
    match call.method.spec.name {
        "eth_chainId" => Ok(quantity(chain.key.id)),
        "eth_blockNumber" => {
            chain.check_halt()?;
            let view = call.view().await?;
            chain.await_announcement(view.chain.tip().id(), view.epoch).await?;
            Ok(quantity(view.chain.tip().number))
        }
        "version" => {
            Ok(Answer::local(json!(chain.key.version.as_deref().unwrap_or_default()).to_string()))
        }
        _ => Box::pin(leafage_block(call, next)).await,
    }
}

fn quantity(number: u64) -> Answer {
    Answer::local(format!(r#""{number:#x}""#))
}

async fn leafage_block(call: Call, next: impl Next<Call>) -> Outcome {
    let name = call.method.spec.name;
    let given = positional(&call.params)?.first().map(|json| json.get().to_owned());
    let given = given.ok_or(Error::InvalidParams("missing value for required argument 0".into()));
    let (method, block) = match name {
        "getLatestBlock" => (Method::header_by_number(), r#""latest""#.to_owned()),
        "getBlockByHeight" => (Method::header_by_number(), given?),
        "getBlockById" => (Method::header_by_hash(), given?),
        _ => {
            let block = format!(r#"{{"blockHash":{},"requireCanonical":true}}"#, given?);
            (Method::header_by_hash(), block)
        }
    };
    let params = Bytes::from(format!("[{block},false]"));
    let outcome = next.run(Call { method, params, ..call }).await;
    let answer = match outcome {
        Err(Error::NotCanonical) if name == "blockIsValid" => return Ok(Answer::local("false")),
        outcome => outcome?,
    };
    match (name, answer.result()) {
        ("blockIsValid", Some(_)) => Ok(Answer::local("true")),
        ("blockIsValid", None) if answer.reply.is_null() => Ok(Answer::local("false")),
        (_, None) if answer.reply.is_null() => Err(Error::NotOnChain),
        (_, None) => Ok(answer),
        (_, Some(header)) => {
            let header = json::header(header).map_err(|_| Error::malformed())?;
            Ok(Answer::local(json::leafage_block(&header).to_string()))
        }
    }
}
