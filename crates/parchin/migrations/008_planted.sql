-- The tool and turn, as JSON, of the first result in which a planted instruction was found.
ALTER TABLE sessions ADD COLUMN planted TEXT;
