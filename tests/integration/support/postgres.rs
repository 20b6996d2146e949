//! A PostgreSQL database that lasts as long as one test.

use diesel::connection::SimpleConnection;
use diesel::{Connection, PgConnection};
use url::Url;

pub struct ScratchDatabase {
    server: String,
    name: String,
}

impl ScratchDatabase {
    /// Creates a database if `SENTINEL_TEST_POSTGRES` names a server. `unique` must hold only letters and digits.
    pub fn if_configured(unique: &str) -> Option<Self> {
        let server = std::env::var("SENTINEL_TEST_POSTGRES").ok().filter(|url| !url.is_empty())?;
        let name = format!("sentinel_test_{}_{}", std::process::id(), unique.to_lowercase());
        PgConnection::establish(&server).unwrap().batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
        Some(Self { server, name })
    }

    pub fn url(&self) -> String {
        let mut url = Url::parse(&self.server).unwrap();
        url.set_path(&self.name);
        url.into()
    }
}

impl Drop for ScratchDatabase {
    fn drop(&mut self) {
        if let Ok(mut connection) = PgConnection::establish(&self.server) {
            let _ = connection.batch_execute(&format!("DROP DATABASE {} WITH (FORCE)", self.name));
        }
    }
}
