//! One worker's cache of the day's signing keys.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use lazuli_sigv4::SigningKey;

const KEYS_MAX: usize = 256;

/// By credential, which names the access key and the scope. The secret is kept to notice when it has been changed.
#[derive(Default)]
pub(crate) struct SigningKeys(RefCell<BTreeMap<Box<str>, Entry>>);

struct Entry {
    secret: Box<str>,
    key: Rc<SigningKey>,
}

impl SigningKeys {
    pub fn get(&self, credential: &str, secret: &str) -> Option<Rc<SigningKey>> {
        self.0.borrow().get(credential).filter(|entry| *entry.secret == *secret).map(|entry| entry.key.clone())
    }

    /// Only for a key that has verified a request, so that strangers cannot flush the cache.
    pub fn insert(&self, credential: &str, secret: &str, key: Rc<SigningKey>) {
        let mut keys = self.0.borrow_mut();
        if keys.len() >= KEYS_MAX {
            keys.clear();
        }
        keys.insert(credential.into(), Entry { secret: secret.into(), key });
    }
}
