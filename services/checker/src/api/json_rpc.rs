//! The lookups as Leafage's checker spells them.

use std::sync::Arc;

use http::{Request, Response, StatusCode};
use jsonrpsee::{
    RpcModule,
    core::RpcResult,
    types::{ErrorObject, ErrorObjectOwned, Params, error::INVALID_PARAMS_CODE},
};
use sapwood_chain::{B256, json::parse_height};
use sapwood_upstream::JsonRpcServer;
use serde::Serialize;
use serde_json::Value;
use tonic::{Status, body::Body};

use super::{Checkers, lookups::Wanted};
use crate::role::Context;

/// Leafage's code for a block that is not stored, and for any failure of the store.
const STORE_FAILURE: i32 = -39005;

#[derive(Clone, Serialize)]
struct Info {
    id: B256,
    num: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    validation_hash: Option<u64>,
    is_fork: bool,
}

pub(super) async fn answer(checkers: &Checkers, request: Request<Body>) -> Response<Body> {
    match checkers.select(request.uri().path().trim_matches('/')) {
        Ok(context) => JsonRpcServer::new(methods(context)).answer(request).await,
        Err(status) => {
            let mut response = Response::new(Body::new(format!("{}\n", status.message())));
            *response.status_mut() = StatusCode::NOT_FOUND;
            response
        }
    }
}

fn methods(context: Arc<Context>) -> RpcModule<Context> {
    type Reader = fn(&Params<'_>) -> RpcResult<Wanted>;
    let readers: [(_, Reader); 3] = [
        ("getLatestBlock", |_| Ok(Wanted::Latest)),
        ("getBlockByHeight", |params| height(params.one()?)),
        ("getBlockById", |params| params.one().map(Wanted::Hash)),
    ];
    let mut module = RpcModule::from_arc(context);
    for (name, read) in readers {
        let look_up = move |params, context: Arc<Context>, _| async move {
            let block = context.look_up(read(&params)?).await.map_err(failure)?;
            let (id, num, is_fork) = (B256::from_slice(&block.hash), block.number, block.is_fork);
            RpcResult::Ok(Info { id, num, validation_hash: block.validation_hash, is_fork })
        };
        module.register_async_method(name, look_up).expect("each name is registered once");
    }
    module
        .register_method("blockIsValid", |params, context, _| {
            context.is_valid(params.one()?).map_err(failure)
        })
        .expect("each name is registered once");
    module
}

fn height(given: Value) -> RpcResult<Wanted> {
    let number = given.as_u64().or_else(|| parse_height(given.as_str()?));
    let reason = "a height is a number, in decimal or 0x hex";
    number
        .map(Wanted::Height)
        .ok_or_else(|| ErrorObject::owned(INVALID_PARAMS_CODE, reason, None::<()>))
}

fn failure(status: Status) -> ErrorObjectOwned {
    ErrorObject::owned(STORE_FAILURE, status.message(), None::<()>)
}
