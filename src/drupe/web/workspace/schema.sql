CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- each value is JSON

CREATE TABLE files (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest TEXT NOT NULL UNIQUE,  -- SHA-256 of the content, which is stored as files/<digest><suffix>
    suffix TEXT NOT NULL,
    name TEXT NOT NULL,  -- the upload's relative path, for display only
    is_video INTEGER NOT NULL,
    width INTEGER NOT NULL,
    height INTEGER NOT NULL,
    latitude REAL,
    longitude REAL,
    block TEXT NOT NULL DEFAULT '',
    "row" TEXT NOT NULL DEFAULT '',
    tree TEXT NOT NULL DEFAULT '',
    is_waiting INTEGER NOT NULL DEFAULT 1,  -- queued for counting
    error TEXT,  -- the JSON of drupe.i18n.serialize_message
    model_count INTEGER,  -- the predicted count
    count INTEGER,  -- the count after corrections
    corrections INTEGER NOT NULL DEFAULT 0,  -- the number of added and removed boxes
    is_checked INTEGER NOT NULL DEFAULT 0,  -- a person has reviewed the whole image
    revision INTEGER NOT NULL DEFAULT 0,  -- incremented whenever the annotations are written
    warnings TEXT NOT NULL DEFAULT '[]',  -- a JSON list of the detector's warnings
    uncertainty REAL NOT NULL DEFAULT 0,  -- the sum of 1 - confidence over the predicted boxes
    reference_count INTEGER,  -- a bundled model's count, if the selected model was trained in the app
    stage_counts TEXT,  -- a JSON list of the predicted fruit at each stage of ripeness
    region TEXT  -- a JSON list of the normalized left, top, right and bottom of the part that is counted
);
CREATE INDEX waiting ON files (is_waiting, is_video, id);

CREATE TABLE fruit (
    file INTEGER PRIMARY KEY REFERENCES files ON DELETE CASCADE,
    found TEXT NOT NULL,  -- a JSON list of the predicted annotations
    marks TEXT NOT NULL,  -- a JSON list of the annotations after corrections
    neighbors TEXT NOT NULL DEFAULT '[]'  -- a JSON list of earlier models' predictions that overlap a correction
);

CREATE TABLE hand_counts (
    tree TEXT PRIMARY KEY,  -- a JSON list of the normalized block, row and tree labels
    counted INTEGER
);

CREATE TABLE blocks (
    block TEXT PRIMARY KEY,  -- the normalized label
    trees INTEGER,
    area_ha REAL,
    fruit_grams TEXT,  -- a JSON list with the weight of each sampled fruit
    diameters_mm TEXT,  -- a JSON list with the diameter of each sampled fruit
    grades TEXT  -- as drupe.survey.grades.parse_grades reads them
);

CREATE TABLE applied_edits (
    key TEXT PRIMARY KEY,  -- the request's Idempotency-Key header
    response TEXT NOT NULL  -- the JSON body
);

CREATE TABLE planned_trees (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    block TEXT NOT NULL,
    "row" TEXT NOT NULL,
    tree TEXT NOT NULL,
    needs_count INTEGER NOT NULL  -- selected for a manual count
);
