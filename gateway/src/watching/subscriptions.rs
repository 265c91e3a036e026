//! `eth_subscribe`. A subscription does no work while its socket takes nothing.

use std::{collections::HashMap, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, AbortHandle, BoxStream},
};
use parking_lot::Mutex;
use sapwood_sdk::v1::Step;

use super::{criteria::Criteria, head, id_in, new_id, pending};
use crate::{
    error::Error,
    rpc::positional,
    state::ChainState,
    stream::{Kind, Seat, Steps, Wanted},
};

const MOST_ON_A_SOCKET: usize = 1024;

/// One subscription's messages. An error says why it cannot go on.
pub(crate) type Notifications = BoxStream<'static, Result<String, String>>;

/// One socket's, by id.
pub(crate) type Subscriptions = Arc<Mutex<HashMap<String, AbortHandle>>>;

/// A message on a socket, while it is being answered.
pub(crate) struct Message {
    pub(crate) subscriptions: Subscriptions,
    /// What it subscribed to. These start once the client has been told their ids.
    pub(crate) opened: Mutex<Vec<Notifications>>,
}

impl Message {
    pub(crate) async fn subscribe(
        &self,
        chain: &Arc<ChainState>,
        params: &[u8],
    ) -> Result<String, Error> {
        let (topic, argument) = {
            let params = positional(params)?;
            let topic =
                params.first().and_then(|topic| serde_json::from_str::<String>(topic.get()).ok());
            (topic, params.get(1).map(|json| json.get()).filter(|json| *json != "null"))
        };
        let seat = Seat::take(chain)?;
        let results = match (topic.as_deref(), argument) {
            (Some("newHeads"), _) => blocks(chain, None).await?,
            (Some("logs"), _) => {
                blocks(chain, Some(Criteria::parse(argument.unwrap_or("{}"))?)).await?
            }
            (Some("newPendingTransactions"), None | Some("false")) => pending::hashes(chain)
                .await?
                .map(|hash| Ok(String::from_utf8_lossy(&hash).into()))
                .boxed(),
            _ => {
                return Err(Error::InvalidParams(
                    "subscribe to newHeads, logs, or the hashes of newPendingTransactions".into(),
                ));
            }
        };
        let (id, (results, end)) = (new_id(), stream::abortable(results));
        let mut open = self.subscriptions.lock();
        if open.len() >= MOST_ON_A_SOCKET {
            return Err(Error::OverLimit(format!(
                "a socket has at most {MOST_ON_A_SOCKET} subscriptions"
            )));
        }
        open.insert(id.clone(), end);
        let quoted = format!(r#""{id}""#);
        let notify = move |result| {
            let _held = &seat;
            format!(
                r#"{{"jsonrpc":"2.0","method":"eth_subscription","params":{{"subscription":"{id}","result":{result}}}}}"#
            )
        };
        self.opened.lock().push(results.map(move |result| result.map(&notify)).boxed());
        Ok(quoted)
    }

    pub(crate) fn unsubscribe(&self, params: &[u8]) -> Result<String, Error> {
        Ok(self
            .subscriptions
            .lock()
            .remove(&id_in(params)?)
            .map(|end| end.abort())
            .is_some()
            .to_string())
    }
}

/// The logs that match, or with no criteria each new header.
async fn blocks(
    chain: &Arc<ChainState>,
    criteria: Option<Criteria>,
) -> Result<Notifications, Error> {
    let wanted = Wanted {
        from: Some(head(chain).await?),
        kind: Kind::NewAndUndo,
        with_logs: criteria.is_some(),
    };
    let results = move |taken| match (taken, &criteria) {
        (Ok(taken), Some(criteria)) => criteria.logs(&taken).into_iter().map(Ok).collect(),
        (Ok(taken), None) if taken.step == Step::New => vec![Ok(taken.header.json.clone())],
        (Ok(_), None) => Vec::new(),
        (Err(ended), _) => vec![Err(crate::stream::Ended::to_string(&ended))],
    };
    Ok(Steps::new(chain.clone(), wanted).stream.map(results).flat_map(stream::iter).boxed())
}
