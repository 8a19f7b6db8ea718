-- Money is in nano-dollars, and times are Unix seconds.

-- The limits in force: max_calls and max_nanos.
CREATE TABLE limits (name TEXT PRIMARY KEY, value INTEGER NOT NULL);

-- Prompt blocks, images (as data: URLs), schemas and setups, each stored once under its SHA-256.
CREATE TABLE texts (digest TEXT PRIMARY KEY, text TEXT NOT NULL);

CREATE TABLE attempts (
    number INTEGER PRIMARY KEY,
    row_id TEXT NOT NULL,
    name TEXT NOT NULL,
    key TEXT NOT NULL,
    model TEXT NOT NULL,
    prompt TEXT NOT NULL,           -- digests of the system message, user blocks and images, space-separated
    schema TEXT NOT NULL,           -- digest of the schema before it is fitted to the provider, or of the tags
    waited_for TEXT NOT NULL,       -- JSON list of call names
    input_bound INTEGER NOT NULL,
    output_limit INTEGER NOT NULL,
    reserved INTEGER,               -- null when the model has no price
    started_at REAL NOT NULL,
    finished_at REAL,
    -- answered, invalid, failed, unbilled, or reused (paid for by another run). Null: in flight, or killed.
    ending TEXT,
    reply TEXT,                     -- of a valid tagged reply, JSON: its text, and the logprobs at each tag
    code TEXT,
    message TEXT,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cached_tokens INTEGER,
    cache_written_tokens INTEGER,
    reasoning_tokens INTEGER,
    cost INTEGER,                   -- null when the usage or the price is unknown
    provider TEXT,                  -- these four say who replied
    endpoint TEXT,
    served_model TEXT,
    request_id TEXT,
    clock_started REAL,             -- on the clock of the evaluation that is charged for it, if one is
    clock_finished REAL
);
CREATE INDEX attempts_by_row ON attempts (row_id);

-- What protocols fetched through `once`.
CREATE TABLE facts (
    row_id TEXT NOT NULL,
    name TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (row_id, name, key)
);

CREATE TABLE rows (
    id TEXT PRIMARY KEY,
    setup TEXT NOT NULL,            -- digest
    status TEXT NOT NULL,
    result TEXT,
    error_code TEXT,
    error_message TEXT,
    used TEXT NOT NULL,             -- JSON: call name -> key of the reply behind the result
    input TEXT NOT NULL
);

-- The rows of the latest batch in input order, with what judges never see.
CREATE TABLE listing (
    position INTEGER PRIMARY KEY,
    row_id TEXT NOT NULL,
    label TEXT NOT NULL,            -- JSON
    extra TEXT NOT NULL             -- JSON
);
