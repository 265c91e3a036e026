//! Holds a call to its client's rules and rate, and to its method's rate.

use futures::future::{Either, ready};

use super::{Call, Next, Outcome};
use crate::error::Error;

pub(super) fn check<S: Next<Call>>(call: Call, next: S) -> impl Future<Output = Outcome> {
    match if call.is_repeat { Ok(()) } else { admit(&call) } {
        Ok(()) => Either::Left(next.run(call)),
        Err(error) => Either::Right(ready(Err(error))),
    }
}

pub(super) fn admit(Call { client, method, .. }: &Call) -> Result<(), Error> {
    client.caller.as_ref().map_or(Ok(()), |caller| caller.admit(method.name()))?;
    let Some(&rate) = client.chain.config.load().method_rates.get(method.name()) else {
        return Ok(());
    };
    let mut allowances = client.chain.method_allowances.lock();
    allowances.entry(method.name().to_owned()).or_default().take(rate).map_err(Error::RateLimited)
}
