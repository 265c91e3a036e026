//! Answers `eth_getLogs` from the index, when that has the whole range on the pinned branch.
//! Whatever it cannot answer as every node would goes on to a backend.

use std::time::Duration;

use alloy_primitives::{Address, B256};
use bytes::Bytes;
use sapwood_chain::json;
use sapwood_sdk::v1::{
    ListLogsRequest, LogFilter, TopicFilter, index_service_client::IndexServiceClient,
};
use sapwood_upstream::Reply;
use serde::{Deserialize, de::IgnoredAny};
use tower::{ServiceExt, util::BoxCloneSyncService};

use super::{Answer, Detour, Next, Outcome, Pin, Query, Served, Span, detour, onward};
use crate::{Transport, rpc::Target};

/// An indexer that hangs delays a call by this much.
const PAGE_TIME: Duration = Duration::from_secs(3);
const MAX_TOPICS: usize = 4;

#[derive(Deserialize)]
#[serde(untagged)]
enum AnyOf<T> {
    One(T),
    Several(Vec<T>),
}

fn values<T: AsRef<[u8]>>(given: Option<AnyOf<T>>) -> Vec<Bytes> {
    let given = match given {
        None => Vec::new(),
        Some(AnyOf::One(value)) => vec![value],
        Some(AnyOf::Several(values)) => values,
    };
    given.iter().map(|value| Bytes::copy_from_slice(value.as_ref())).collect()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Filter {
    address: Option<AnyOf<Address>>,
    topics: Option<Vec<Option<AnyOf<B256>>>>,
    #[serde(rename = "fromBlock")]
    _from: IgnoredAny,
    #[serde(rename = "toBlock")]
    _to: IgnoredAny,
}

pub(super) fn answer<S: Next<Query>>(query: Query, next: S) -> Detour<S::Future> {
    match (query.chain().index.get(), query.pin) {
        (Some(index), Pin::Blocks(span))
            if query.method.name() == "eth_getLogs" && query.client.pool.is_none() =>
        {
            detour(ask(index.clone(), query, span, next))
        }
        _ => onward(query, next),
    }
}

async fn ask(index: Transport, query: Query, span: Span, next: impl Next<Query>) -> Outcome {
    match logs(index, &query, span).await {
        Some(logs) => Ok(Answer::new(Reply::Result(logs), Served::Index)),
        None => next.run(query).await,
    }
}

async fn logs(index: Transport, query: &Query, span: Span) -> Option<Bytes> {
    let (_, params) = query.template.fill(&query.method, Target::Numbers(span.first, span.last));
    let [Filter { address, topics, .. }] = serde_json::from_slice(&params).ok()?;
    let topics = topics.into_iter().flatten().map(|any| TopicFilter { any_of: values(any) });
    let mut topics: Vec<_> = topics.collect();
    let positions = Some(topics.len()).filter(|count| *count <= MAX_TOPICS)?;
    while topics.pop_if(|last| last.any_of.is_empty()).is_some() {}
    let mut request = ListLogsRequest {
        chain: query.chain().key.to_string(),
        from_block: Some(span.first),
        to_block: Some(span.last),
        filter: Some(LogFilter { addresses: values(address), topics }),
        branch: Some(span.anchor.into()),
        page_size: u32::MAX,
        page_token: Bytes::new(),
    };
    let limit = query.chain().config.load().limits.reply_bytes;
    let index = BoxCloneSyncService::new(index.map_err(tonic::Status::from_error));
    let mut client = IndexServiceClient::new(index).max_decoding_message_size(limit);
    let mut out = vec![b'['];
    loop {
        let page = tokio::time::timeout(PAGE_TIME, client.list_logs(request.clone())).await;
        let page = page.ok()?.ok()?.into_inner();
        for indexed in &page.logs {
            // Whether an open position needs a topic to be there differs from node to node.
            if indexed.log.as_ref()?.topics.len() < positions || out.len() >= limit {
                return None;
            }
            out.extend((out.len() > 1).then_some(b','));
            json::write_log(&mut out, indexed, false);
        }
        if page.next_page_token.is_empty() {
            out.push(b']');
            return (out.len() <= limit).then(|| out.into());
        }
        request.page_token = page.next_page_token;
    }
}
