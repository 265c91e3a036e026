//! Verifies clients' JSON Web Tokens.

use jsonwebtoken::{Algorithm::*, DecodingKey, Validation, errors::ErrorKind};
use serde::Deserialize;

use crate::error::Error;

/// The key that signs clients' tokens, and what they must claim.
#[derive(Clone)]
pub struct Jwt {
    key: DecodingKey,
    validation: Validation,
}

impl Jwt {
    /// For tokens that are signed with a shared secret.
    pub fn with_secret(secret: &[u8]) -> Self {
        Self::new(DecodingKey::from_secret(secret), &[HS256, HS384, HS512])
    }

    /// For tokens that this RSA, EC or Ed25519 key verifies. `None` when `pem` holds no such key.
    pub fn with_public_key(pem: &[u8]) -> Option<Self> {
        let rsa =
            DecodingKey::from_rsa_pem(pem).map(|key| Self::new(key, &[RS256, RS384, RS512, PS256]));
        let ec = |_| DecodingKey::from_ec_pem(pem).map(|key| Self::new(key, &[ES256, ES384]));
        let ed = |_| DecodingKey::from_ed_pem(pem).map(|key| Self::new(key, &[EdDSA]));
        rsa.or_else(ec).or_else(ed).ok()
    }

    fn new(key: DecodingKey, algorithms: &[jsonwebtoken::Algorithm]) -> Self {
        let mut validation = Validation::default();
        (validation.algorithms, validation.validate_nbf, validation.leeway) =
            (algorithms.into(), true, 5);
        Self { key, validation }
    }

    /// Requires these claims too. Without an audience, a token that names one is for someone else.
    pub fn claiming(mut self, issuer: Option<&str>, audience: Option<&str>) -> Self {
        issuer.inspect(|issuer| self.validation.set_issuer(&[issuer]));
        audience.inspect(|audience| self.validation.set_audience(&[audience]));
        let required = [issuer.and(Some("iss")), audience.and(Some("aud"))];
        self.validation.required_spec_claims.extend(required.into_iter().flatten().map(Into::into));
        self
    }

    pub(super) fn subject(&self, token: &str) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Claims {
            sub: String,
        }
        let decoded = jsonwebtoken::decode::<Claims>(token, &self.key, &self.validation);
        decoded.map(|token| token.claims.sub).map_err(|error| {
            Error::Unauthorized(match error.kind() {
                ErrorKind::ExpiredSignature => "the token has expired",
                ErrorKind::MissingRequiredClaim(_) | ErrorKind::Json(_) => {
                    "the token lacks a claim that is needed"
                }
                ErrorKind::InvalidAudience | ErrorKind::InvalidIssuer => {
                    "the token has another audience or issuer"
                }
                _ => "that is not a valid key or token",
            })
        })
    }
}
