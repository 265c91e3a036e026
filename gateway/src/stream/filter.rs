//! Selects logs as `eth_getLogs` does.

use bytes::Bytes;
use sapwood_sdk::v1::{Log, LogFilter};

const MAX_TOPICS: usize = 4;
const MAX_VALUES: usize = 50_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FilterError {
    #[error("a filter's address is 20 bytes and its topic 32; one has {0}")]
    Length(usize),
    #[error("a filter has at most {MAX_TOPICS} topic positions")]
    Positions,
    #[error("a filter has at most {MAX_VALUES} addresses and topics")]
    Values,
}

#[derive(Debug)]
pub(crate) struct Filter {
    addresses: AnyOf<20>,
    topics: Vec<AnyOf<32>>,
}

/// Sorted. Empty allows every value.
#[derive(Debug)]
struct AnyOf<const N: usize>(Vec<[u8; N]>);

impl<const N: usize> AnyOf<N> {
    fn new(values: &[Bytes]) -> Result<Self, FilterError> {
        let sized = |value: &Bytes| (**value).try_into().or(Err(FilterError::Length(value.len())));
        let mut values = values.iter().map(sized).collect::<Result<Vec<_>, _>>()?;
        values.sort_unstable();
        Ok(Self(values))
    }

    fn allows(&self, value: &[u8]) -> bool {
        self.0.is_empty() || self.0.binary_search_by(|known| known[..].cmp(value)).is_ok()
    }
}

impl Filter {
    pub(crate) fn new(LogFilter { addresses, topics }: &LogFilter) -> Result<Self, FilterError> {
        if topics.len() > MAX_TOPICS {
            return Err(FilterError::Positions);
        }
        if addresses.len() + topics.iter().map(|t| t.any_of.len()).sum::<usize>() > MAX_VALUES {
            return Err(FilterError::Values);
        }
        Ok(Self {
            addresses: AnyOf::new(addresses)?,
            topics: topics.iter().map(|t| AnyOf::new(&t.any_of)).collect::<Result<_, _>>()?,
        })
    }

    /// As in geth, a log must have a topic at each of the filter's positions, even an open one.
    pub(crate) fn matches(&self, log: &Log) -> bool {
        self.addresses.allows(&log.address)
            && self.topics.len() <= log.topics.len()
            && self.topics.iter().zip(&log.topics).all(|(wanted, topic)| wanted.allows(topic))
    }
}

#[cfg(test)]
mod tests {
    use sapwood_sdk::v1::TopicFilter;

    use super::*;

    fn values(length: usize, bytes: &[u8]) -> Vec<Bytes> {
        bytes.iter().map(|byte| vec![*byte; length].into()).collect()
    }

    fn filter(addresses: &[u8], topics: &[&[u8]]) -> Result<Filter, FilterError> {
        let topics = topics.iter().map(|any| TopicFilter { any_of: values(32, any) }).collect();
        Filter::new(&LogFilter { addresses: values(20, addresses), topics })
    }

    #[test]
    fn values_are_alternatives_and_positions_are_conditions() {
        let log =
            Log { address: vec![1; 20].into(), topics: values(32, &[2, 3]), ..Log::default() };
        let matches = |addresses, topics| filter(addresses, topics).unwrap().matches(&log);
        assert!(matches(&[], &[]) && matches(&[9, 8, 1], &[&[], &[4, 3]]));
        assert!(!matches(&[9], &[]) && !matches(&[], &[&[3]]) && !matches(&[], &[&[], &[], &[]]));
    }

    #[test]
    fn a_filter_past_a_limit_is_refused() {
        assert_eq!(filter(&[], &[&[][..]; 5]).unwrap_err(), FilterError::Positions);
        assert_eq!(filter(&[1; MAX_VALUES], &[&[1]]).unwrap_err(), FilterError::Values);
        let short = LogFilter { addresses: values(19, &[1]), topics: Vec::new() };
        assert_eq!(Filter::new(&short).unwrap_err(), FilterError::Length(19));
    }
}
