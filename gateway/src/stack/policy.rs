//! Refuses methods that administer a node or use its keys, and those that the operator denies.

use futures::future::{Either, ready};

use super::{Call, Next, Outcome};
use crate::{
    Config,
    error::Error,
    rpc::{Method, Route, matches_any},
};

/// The `debug_` methods that only read are in the method table, and so are not judged by this list.
const DENIED: &[&str] = &[
    "account_*",
    "admin_*",
    "anvil_*",
    "arbdebug_*",
    "clique_discard",
    "clique_propose",
    "conductor_*",
    "db_*",
    "debug_*",
    "engine_*",
    "eth_accounts",
    "eth_coinbase",
    "eth_requestAccounts",
    "eth_resend",
    "eth_sendTransaction*",
    "eth_sendUnsignedTransaction",
    "eth_sign*",
    "eth_submit*",
    "evm_*",
    "ganache_*",
    "hardhat_*",
    "ibft_*",
    "miner_*",
    "parity_add*",
    "parity_remove*",
    "parity_set*",
    "perm_*",
    "personal_*",
    "plugins_*",
    "priv_*",
    "qbft_*",
    "tenderly_set*",
    "testing_*",
    "wallet_*",
];

pub(super) fn check<S: Next<Call>>(call: Call, next: S) -> impl Future<Output = Outcome> {
    let permitted = permit(&call.method, &call.client.chain.config.load());
    match permitted {
        Ok(()) => Either::Left(next.run(call)),
        Err(error) => Either::Right(ready(Err(error))),
    }
}

pub(super) fn permit(method: &Method, config: &Config) -> Result<(), Error> {
    let name = method.name();
    let unsupported = |reason| Err(Error::Unsupported { method: name.to_owned(), reason });
    if matches_any(&config.deny_methods, name)
        || config.method_pattern.as_ref().is_some_and(|pattern| !pattern.is_match(name))
        || config.denied_pattern.as_ref().is_some_and(|pattern| pattern.is_match(name))
    {
        return Err(Error::Denied(format!("{name:.128}")));
    }
    if method.spec.route != Route::Unlisted {
        return Ok(());
    }
    // Some nodes trim a name or fold its case, which must not get it past a list.
    if name.len() > 128 || method.is_miscased() || !name.bytes().all(|byte| byte.is_ascii_graphic())
    {
        let method = format!("{:.64?}", name.chars().take(64).collect::<String>());
        return Err(Error::Unsupported { method, reason: "that is not a method's name" });
    }
    // A filter or subscription would live on one backend, which the next call may not reach.
    if matches_any(&["eth_newPendingTransactionFilter", "eth_subscribe", "eth_unsubscribe"], name) {
        return unsupported("subscribe to newPendingTransactions over WebSocket");
    }
    if matches_any(DENIED, name) && !matches_any(&config.allow_methods, name) {
        return Err(Error::Denied(name.to_owned()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_gets_a_denied_method_through() {
        let config = Config {
            allow_methods: vec!["anvil_mine".into()],
            deny_methods: vec!["txpool_*".into()],
            ..Config::default()
        };
        let permits = |name| permit(&Method::named(name), &config).is_ok();
        for name in [
            "admin_peers",
            "ADMIN_peers",
            " admin_peers",
            "debug_setHead",
            "txpool_status",
            "ETH_GETLOGS",
        ] {
            assert!(!permits(name), "{name}");
        }
        for name in ["eth_call", "debug_traceCall", "anvil_mine", "optimism_syncStatus"] {
            assert!(permits(name), "{name}");
        }
    }
}
