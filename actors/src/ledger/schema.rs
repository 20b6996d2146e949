//! The tables, as both databases have them. The migrations explain each column.

diesel::table! {
    #[sql_name = "sentinel_meta"]
    meta (key) {
        key -> Text,
        value -> Text,
    }
}

diesel::table! {
    #[sql_name = "sentinel_nodes"]
    nodes (id) {
        id -> BigInt,
        url -> Nullable<Text>,
        epoch -> BigInt,
        lease_until -> BigInt,
        head -> BigInt,
        head_seal -> Binary,
        tail -> BigInt,
        tail_hash -> Binary,
        horizon -> BigInt,
        tail_seal -> Binary,
    }
}

diesel::table! {
    #[sql_name = "sentinel_events"]
    events (id) {
        id -> BigInt,
        body -> Text,
        hash -> Binary,
        compressed -> Nullable<Binary>,
    }
}

diesel::table! {
    #[sql_name = "sentinel_calls"]
    calls (id) {
        id -> Text,
        status -> Text,
        round -> Integer,
        node -> BigInt,
        principal -> Text,
        name -> Text,
        decision -> Text,
        run -> Nullable<Text>,
        expires_at -> BigInt,
        fingerprint -> Nullable<Text>,
        join_key -> Nullable<Text>,
        repeat_key -> Nullable<Text>,
        events -> Text,
        client -> Nullable<Text>,
        session -> Nullable<Text>,
        decided_at -> Nullable<BigInt>,
    }
}

// The same table, as far as released calls need it. Diesel takes much longer to build for tables of over 16 columns.
diesel::table! {
    #[sql_name = "sentinel_calls"]
    released_calls (id) {
        id -> Text,
        status -> Text,
        node -> BigInt,
        expires_at -> BigInt,
        join_key -> Nullable<Text>,
        repeat_key -> Nullable<Text>,
        report_key -> Nullable<Text>,
    }
}

diesel::table! {
    #[sql_name = "sentinel_contexts"]
    contexts (principal) {
        principal -> Text,
        version -> BigInt,
        expires_at -> BigInt,
        data -> Binary,
    }
}

diesel::table! {
    #[sql_name = "sentinel_vouched"]
    vouched (digest) {
        digest -> Text,
        principal -> Text,
        number -> BigInt,
    }
}

diesel::table! {
    #[sql_name = "sentinel_grants"]
    grants (id) {
        id -> Text,
        principal -> Text,
        name -> Text,
        expires_at -> BigInt,
        data -> Binary,
    }
}

diesel::table! {
    #[sql_name = "sentinel_changes"]
    changes (event) {
        event -> BigInt,
        at -> BigInt,
    }
}

diesel::table! {
    #[sql_name = "sentinel_sealed_parts"]
    sealed_parts (label, head, number) {
        label -> Text,
        head -> Binary,
        number -> BigInt,
        written_at -> BigInt,
        data -> Binary,
    }
}

diesel::allow_tables_to_appear_in_same_query!(sealed, sealed_parts);

diesel::table! {
    #[sql_name = "sentinel_sealed"]
    sealed (label) {
        label -> Text,
        data -> Binary,
        expires_at -> Nullable<BigInt>,
    }
}

diesel::table! {
    #[sql_name = "sentinel_servers"]
    servers (name) {
        name -> Text,
        id -> Text,
        created_at -> BigInt,
        registration -> Nullable<Binary>,
    }
}

diesel::table! {
    #[sql_name = "sentinel_tools"]
    tools (server, name) {
        server -> Text,
        name -> Text,
        id -> Text,
        created_at -> BigInt,
        pinned -> Nullable<Text>,
        pin_seal -> Nullable<Binary>,
        offered -> Nullable<Text>,
        offered_at -> Nullable<BigInt>,
    }
}

diesel::table! {
    #[sql_name = "sentinel_jobs"]
    jobs (id) {
        id -> Text,
        kind -> Text,
        node -> BigInt,
        principal -> Text,
        session -> Nullable<Text>,
        fingerprint -> Nullable<Text>,
        created_at -> BigInt,
        ended_at -> Nullable<BigInt>,
        plan -> Binary,
        state -> Binary,
    }
}

diesel::table! {
    #[sql_name = "sentinel_job_log"]
    job_log (job, number) {
        job -> Text,
        number -> BigInt,
        entry -> Binary,
    }
}

diesel::table! {
    #[sql_name = "sentinel_sinks"]
    sinks (name) {
        name -> Text,
        node -> BigInt,
    }
}

diesel::table! {
    #[sql_name = "sentinel_sink_cursors"]
    sink_cursors (sink, chain) {
        sink -> Text,
        chain -> BigInt,
        event -> BigInt,
    }
}

diesel::table! {
    #[sql_name = "sentinel_tallies"]
    tallies (minute, decision) {
        minute -> BigInt,
        decision -> Text,
        calls -> BigInt,
    }
}

diesel::table! {
    #[sql_name = "sentinel_rule_hits"]
    rule_hits (rule) {
        rule -> Text,
        hits -> BigInt,
    }
}

diesel::table! {
    #[sql_name = "sentinel_logins"]
    logins (server, account) {
        server -> Text,
        account -> Text,
        issuer -> Text,
        created_at -> BigInt,
        version -> BigInt,
        refresher -> BigInt,
        data -> Binary,
    }
}

diesel::allow_tables_to_appear_in_same_query!(jobs, logins, nodes);
diesel::allow_columns_to_appear_in_same_group_by_clause!(calls::principal, calls::client, calls::session);
