//! What a node's error means. Codes alone mislead, so the text decides, as each client words it.

use crate::RpcError;

/// The meaning of a JSON-RPC error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The contract reverted: a final answer.
    Revert,
    /// The node no longer keeps that state or history.
    Pruned,
    /// The node does not have that block yet, or has it on a side branch.
    UnknownBlock,
    /// One of the two above; the error does not say which.
    PrunedOrUnknown,
    /// Only the chain's own client can run this call.
    NeedsNative,
    /// The node lacks the method.
    NoMethod,
    /// The node or provider is shedding load.
    Throttled,
    /// Anything else: the node's answer to this request.
    Other,
}

const PRUNED: [&str; 9] = [
    "missing trie node",
    "historical state",
    "state histories",
    "is pruned",
    "pruned history",
    "due to pruning",
    "no state available",
    "world state unavailable",
    "maximum proof window",
];

const UNKNOWN: [&str; 15] = [
    "header not found",
    "header for hash not found",
    "unknown block",
    "could not be found",
    "resource not found",
    "beyond current head",
    "beyond head",
    "in the future",
    "not executed",
    "not been executed",
    "is not processed",
    "indexing is in progress",
    "not currently canonical",
    "is not canonical",
    "greater than latest block",
];

const THROTTLED: [&str; 4] =
    ["rate limit", "too many requests", "request rate exceeded", "compute units per second"];

impl RpcError {
    /// What the error means.
    pub fn kind(&self) -> ErrorKind {
        let text = self.message.to_ascii_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        // A contract chooses its own revert reason, so this comes before every search of the text.
        if matches!(self.code, 3 | -32015 | -39000)
            || text.starts_with("execution reverted")
            || text.starts_with("reverted:")
        {
            return ErrorKind::Revert;
        }
        match self.code {
            -32601 => ErrorKind::NoMethod,
            -39008 => ErrorKind::NeedsNative,
            -39007 => ErrorKind::UnknownBlock,
            -39006 => ErrorKind::PrunedOrUnknown,
            4444 => ErrorKind::Pruned,
            429 => ErrorKind::Throttled,
            _ if mentions(&PRUNED) => ErrorKind::Pruned,
            _ if mentions(&UNKNOWN) => ErrorKind::UnknownBlock,
            _ if text.contains("block") && text.contains("not found") => ErrorKind::UnknownBlock,
            _ if text.starts_with("blockoutofrange") => ErrorKind::PrunedOrUnknown,
            -32603 if text == "internal error" => ErrorKind::PrunedOrUnknown,
            _ if mentions(&THROTTLED) => ErrorKind::Throttled,
            _ => ErrorKind::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{ErrorKind::*, *};

    #[test]
    fn each_clients_wording_is_understood() {
        for (code, message, expected) in [
            (3, "execution reverted: header not found", Revert),
            (-32000, "execution reverted: missing trie node", Revert),
            (-32603, "Reverted: \"block not found\"", Revert),
            (-32015, "VM execution error.", Revert),
            (-32000, "historical state ab is not available", Pruned),
            (-32000, "missing trie node ab (path ) state 0xab is not available, not found", Pruned),
            (-32603, "state at block #7 is pruned", Pruned),
            (-32002, "No state available for block 7", Pruned),
            (4444, "pruned history unavailable", Pruned),
            (-32000, "header for hash not found", UnknownBlock),
            (-32000, "block #7 not found", UnknownBlock),
            (-32001, "block not found: canonical hash 0xab", UnknownBlock),
            (-32602, "block range extends beyond current head block", UnknownBlock),
            (-32001, "Resource not found", UnknownBlock),
            (
                -32602,
                "BlockOutOfRangeError: block height is 9 but requested was 1",
                PrunedOrUnknown,
            ),
            (-39006, "block block_id 7 not found for state node", PrunedOrUnknown),
            (-32603, "Internal error", PrunedOrUnknown),
            (-32005, "daily request rate exceeded", Throttled),
            (-32602, "invalid argument 0: hex string has odd length", Other),
            (-32000, "insufficient funds for gas * price + value", Other),
        ] {
            let error = RpcError { code, message: message.into(), json: Default::default() };
            assert_eq!(error.kind(), expected, "{message}");
        }
    }
}
