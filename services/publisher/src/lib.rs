//! Follows upstream heads and publishes each change of the canonical chain.
