"""The Rust integration tests again, with the ledger in PostgreSQL."""

import os
import subprocess
from pathlib import Path

from harness.postgres import sql

SQLITE_ONLY_MODULE = "sqlite::"


def databases_used(url):
    """Each test drops its database, but the server counts every row ever added to its list of them."""
    return int(sql(url, "SELECT n_tup_ins FROM pg_stat_sys_tables WHERE relname = 'pg_database'"))


def test_the_integration_tests_pass_on_postgres(postgres_url):
    before = databases_used(postgres_url)
    subprocess.run(
        ["cargo", "test", "--workspace", "--locked", "--test", "integration", "--", "--skip", SQLITE_ONLY_MODULE],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "SENTINEL_TEST_POSTGRES": postgres_url},
        check=True,
    )
    assert databases_used(postgres_url) > before, "no test used the server"
