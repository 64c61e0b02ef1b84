-- What a version-2 store adds when a run first follows another.
CREATE TABLE plan_and_execute_threads (
	thread_id VARCHAR(255) NOT NULL, 
	turn INTEGER NOT NULL, 
	run_id VARCHAR(255) NOT NULL, 
	PRIMARY KEY (thread_id, turn), 
	UNIQUE (run_id)
);
CREATE TABLE plan_and_execute_turns (
	digest VARCHAR(64) NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE plan_and_execute_turns_used (
	run_id VARCHAR(255) NOT NULL, 
	digest VARCHAR(64) NOT NULL, 
	PRIMARY KEY (run_id, digest), 
	FOREIGN KEY(digest) REFERENCES plan_and_execute_turns (digest)
);
CREATE INDEX ix_plan_and_execute_turns_used_digest ON plan_and_execute_turns_used (digest);
