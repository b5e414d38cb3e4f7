//! Values that pass through the store and that it must not be able to show.

use anyhow::{Result, anyhow};
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use stackturn_core::{Problem, Secret, digest};

pub struct Sealer(RandomizedNonceKey);

impl Sealer {
    /// Whoever has the same token can open what this seals.
    pub fn new(token: &Secret) -> Self {
        let key = hex::decode(digest(["sealed values", token.expose()])).expect("a digest is hex");
        Self(RandomizedNonceKey::new(&AES_256_GCM, &key).expect("a digest has the length of a key"))
    }

    /// The result opens only under the same `name`.
    pub fn seal(&self, name: &str, value: &str) -> Result<String> {
        let mut bytes = value.as_bytes().to_vec();
        let nonce = self
            .0
            .seal_in_place_append_tag(Aad::from(name), &mut bytes)
            .map_err(|_| anyhow!("cannot encrypt `{name}`"))?;
        Ok(hex::encode(nonce.as_ref()) + &hex::encode(bytes))
    }

    pub fn open(&self, name: &str, sealed: &str) -> Result<Secret, Problem> {
        let open = || {
            let mut bytes = hex::decode(sealed).ok()?;
            let (nonce, body) = bytes.split_at_mut_checked(NONCE_LEN)?;
            let plain =
                self.0.open_in_place(Nonce::try_assume_unique_for_key(nonce).ok()?, Aad::from(name), body).ok()?;
            String::from_utf8(plain.to_vec()).ok()
        };
        open().map(Secret::new).ok_or_else(|| Self::lacks_key(name))
    }

    pub fn lacks_key(name: &str) -> Problem {
        Problem::usage(
            format!("this worker cannot decrypt the config value `{name}`"),
            "Give it the server's `STACKTURN_WORKER_TOKEN`, and submit the run again.",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_token_and_name_open_a_value() {
        let sealer = Sealer::new(&Secret::new("token"));
        let sealed = sealer.seal("password", "hunter2").unwrap();
        assert_eq!(sealer.open("password", &sealed).unwrap().expose(), "hunter2");
        assert!(sealer.open("title", &sealed).is_err() && sealer.open("password", "00").is_err());
        assert!(Sealer::new(&Secret::new("other")).open("password", &sealed).is_err());
    }
}
