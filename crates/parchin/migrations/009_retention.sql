-- When a telemetry event was received, so that its digest can be pruned.
ALTER TABLE reported ADD COLUMN at INTEGER NOT NULL DEFAULT 0;
