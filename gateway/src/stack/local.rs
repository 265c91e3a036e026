//! Answers what the confirmed head decides: the chain's id and height, Leafage's block lookups,
//! filters and subscriptions.

use bytes::Bytes;
use sapwood_chain::json;
use serde_json::json;

use super::{Answer, Call, Client, Detour, Next, Outcome, admit, detour, onward, policy};
use crate::{
    error::Error,
    rpc::{Method, Route, positional},
    watching::filters,
};

pub(super) fn answer<S: Next<Call>>(call: Call, next: S) -> Detour<S::Future> {
    match call.method.spec.route {
        Route::Local => detour(local(call, next)),
        Route::Watch => detour(watch(call, next)),
        _ => onward(call, next),
    }
}

async fn local(call: Call, next: impl Next<Call>) -> Outcome {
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

async fn watch(call: Call, next: impl Next<Call>) -> Outcome {
    let (Client { chain, message, .. }, params) = (&call.client, &call.params);
    let message = || {
        let (method, reason) = (call.method.name().to_owned(), "it needs a WebSocket");
        message.as_deref().ok_or(Error::Unsupported { method, reason })
    };
    let result = match call.method.spec.name {
        "eth_subscribe" => message()?.subscribe(chain, params).await?,
        "eth_unsubscribe" => message()?.unsubscribe(params)?,
        "eth_newFilter" => filters::create(chain, Some(params)).await?,
        "eth_newBlockFilter" => filters::create(chain, None).await?,
        "eth_getFilterChanges" => filters::changes(chain, params).await?,
        "eth_uninstallFilter" => filters::remove(chain, params).await?,
        _ => {
            let (method, params) =
                (Method::named("eth_getLogs"), filters::criteria(chain, params).await?);
            let call = Call { method, params, ..call };
            policy::permit(&call.method, &call.client.chain.config.load())?;
            admit::admit(&call)?;
            return next.run(call).await;
        }
    };
    Ok(Answer::local(result))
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
