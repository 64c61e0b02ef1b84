-- An empty version-1 store.
PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE plan_and_execute_entries (
	run_id VARCHAR(255) NOT NULL, 
	position INTEGER NOT NULL, 
	checksum BIGINT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (run_id, position)
);
CREATE TABLE plan_and_execute_format (
	version INTEGER NOT NULL
);
INSERT INTO "plan_and_execute_format" VALUES(1);
CREATE TABLE plan_and_execute_runs (
	run_id VARCHAR(255) NOT NULL, 
	version INTEGER NOT NULL, 
	status VARCHAR(32) NOT NULL, 
	created DOUBLE NOT NULL, 
	updated DOUBLE NOT NULL, 
	length INTEGER NOT NULL, 
	holder VARCHAR(32), 
	beats BIGINT NOT NULL, 
	last_beat DOUBLE NOT NULL, 
	PRIMARY KEY (run_id)
);
CREATE TABLE plan_and_execute_tasks (
	number INTEGER NOT NULL, 
	run_id VARCHAR(255) NOT NULL, 
	task TEXT NOT NULL, 
	PRIMARY KEY (number), 
	UNIQUE (run_id)
);
COMMIT;
