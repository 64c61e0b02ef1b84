BEGIN TRANSACTION;
CREATE TABLE plan_and_execute_entries (
	run_id VARCHAR(255) NOT NULL, 
	position INTEGER NOT NULL, 
	checksum BIGINT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (run_id, position)
);
INSERT INTO "plan_and_execute_entries" VALUES('values',0,451734087,'{}');
INSERT INTO "plan_and_execute_entries" VALUES('values',1,1044083973,'{"value":{"z":[1,2.0,-0.0,true,null],"a":"\u73ab\u7470"}}');
INSERT INTO "plan_and_execute_entries" VALUES('values',2,1650586849,'{"value":[{"$":"int","value":"0x10000000000000000"},{"$":"float","value":"inf"},{"$":"complex","value":[0.0,1.0]},{"$":"range","value":[1,9,2]},{"$":"bytearray","value":"/w=="}]}');
INSERT INTO "plan_and_execute_entries" VALUES('values',3,2930022114,'{"value":[{"$":"str","value":"AA=="},{"$":"str","value":"7aC97biA"},{"$":"dict","value":[[{"$":"str","value":"7bKA"},1]]}]}');
INSERT INTO "plan_and_execute_entries" VALUES('values',4,2714028689,'{"value":{"$":"dict","value":[["$","tuple"],["value",[1]]]}}');
INSERT INTO "plan_and_execute_entries" VALUES('values',5,3820454344,'{"value":{"$":"dict","value":[[1,"a"],[{"$":"tuple","value":[2,3]},{"$":"frozenset","value":[4]}],[null,{"$":"set","value":[5]}],[{"$":"dataclass","name":"tests.storage.test_codec:Frozen","value":{"fields":{"name":"key"}}},{"$":"enum","name":"tests.storage.test_codec:Colour","value":{"fields":{"name":"RED","value":"red"}}}]]}}');
INSERT INTO "plan_and_execute_entries" VALUES('values',6,4141313078,'{"value":[{"$":"OrderedDict","value":[["b",1]]},{"$":"Counter","value":[["a",2],["b",1]]},{"$":"defaultdict","factory":"list","value":[["a",[1]]]},{"$":"deque","maxlen":5,"value":[1]}]}');
INSERT INTO "plan_and_execute_entries" VALUES('values',7,1957906551,'{"value":[{"$":"date","value":"0001-01-01"},{"$":"time","value":["01:02:03.000004",[0.0],0]},{"$":"timedelta","value":[-1,2,3]},{"$":"datetime","value":["2024-01-02T00:00:00",null,0]}]}');
INSERT INTO "plan_and_execute_entries" VALUES('values',8,3224504542,'{"value":{"$":"datetime","value":["2024-11-03T01:30:00","America/New_York",1]}}');
INSERT INTO "plan_and_execute_entries" VALUES('values',9,3745159067,'{"value":{"$":"datetime","value":["2024-01-02T00:00:00",[28800.0,"CST"],0]}}');
INSERT INTO "plan_and_execute_entries" VALUES('values',10,2676584544,'{"value":[{"$":"Decimal","value":"1.10"},{"$":"Fraction","value":[1,3]},{"$":"UUID","value":"00000000-0000-0000-0000-000000000007"},{"$":"Path","value":"a/b"},{"$":"PureWindowsPath","value":"C:\\x"}]}');
INSERT INTO "plan_and_execute_entries" VALUES('values',11,171204515,'{"value":{"$":"HttpUrl","value":"https://example.com/a"}}');
INSERT INTO "plan_and_execute_entries" VALUES('values',12,2348495804,'{"value":[{"$":"enum","name":"tests.storage.test_codec:Access","value":{"fields":{"name":"READ|WRITE","value":3}}},{"$":"enum","name":"tests.storage.test_codec:Access","value":{"fields":{"name":null,"value":0}}},{"$":"namedtuple","name":"tests.storage.test_codec:Point","value":{"fields":{"x":1,"y":{"$":"tuple","value":[2]}}}},{"$":"dataclass","name":"tests.storage.test_codec:Order","value":{"fields":{"count":2,"tags":[]},"extra":{"derived":4}}}]}');
INSERT INTO "plan_and_execute_entries" VALUES('values',13,646645194,'{"value":{"$":"model","name":"tests.storage.test_codec:Item","value":{"fields":{"unit_price":{"$":"Decimal","value":"2.20"},"note":{"$":"tuple","value":[{"$":"date","value":"2024-01-02"},{"$":"bytes","value":"eA=="}]}},"extra":{"more":{"$":"set","value":[1]}},"private":{"_seen":3}}}}');
INSERT INTO "plan_and_execute_entries" VALUES('values',14,1437640293,'{"value":{"$":"model","name":"tests.storage.test_codec:Page[Item]","value":{"fields":{"items":[{"$":"model","name":"tests.storage.test_codec:Item","value":{"fields":{"unit_price":{"$":"Decimal","value":"2.20"},"note":{"$":"tuple","value":[{"$":"date","value":"2024-01-02"},{"$":"bytes","value":"eA=="}]}},"extra":{"more":{"$":"set","value":[1]}},"private":{"_seen":3}}}]}}}}');
INSERT INTO "plan_and_execute_entries" VALUES('values',15,2943577693,'{"value":{"$":"model","name":"tests.storage.test_codec:RootModel[list[int]]","value":{"fields":{"root":[1]}}}}');
INSERT INTO "plan_and_execute_entries" VALUES('values',16,3577914977,'{"value":{"$":"model","name":"langchain_core.messages.ai:AIMessage","value":{"fields":{"content":"hi","additional_kwargs":{},"response_metadata":{},"type":"ai","name":null,"id":"lc_4dc876d6-b8ab-4d14-b823-6bfb8a2bf8e7","tool_calls":[{"name":"add","args":{"a":1},"id":"1","type":"tool_call"}],"invalid_tool_calls":[],"usage_metadata":null},"unset":["additional_kwargs","response_metadata","type","name","id","invalid_tool_calls","usage_metadata"]}}}');
INSERT INTO "plan_and_execute_entries" VALUES('values',17,1543101407,'{"value":[{"$":"model","name":"langchain_core.messages.tool:ToolMessage","value":{"fields":{"content":"ok","additional_kwargs":{},"response_metadata":{},"type":"tool","name":null,"id":"lc_4519e9c1-4a9f-4ae8-beda-3f7326ffea39","tool_call_id":"1","artifact":{"$":"namedtuple","name":"tests.storage.test_codec:Point","value":{"fields":{"x":1,"y":2}}},"status":"success"},"unset":["additional_kwargs","response_metadata","type","name","id","status"]}},{"$":"model","name":"langchain_core.documents.base:Document","value":{"fields":{"id":"d","metadata":{},"page_content":"text","type":"Document"},"unset":["metadata","type"]}}]}');
INSERT INTO "plan_and_execute_entries" VALUES('values',18,1193367698,'{"value":[{"$":"model","name":"plan_and_execute.plan.models:Plan","value":{"fields":{"steps":[{"$":"model","name":"plan_and_execute.plan.models:Step","value":{"fields":{"id":1,"description":"Add","status":"pending","tool":"add","args":{"a":{"$":"WrittenFloat","value":"1.10"}},"tools":null,"returns":null,"for_each":null,"depends_on":null,"replan":false},"unset":["status","tools","returns","for_each","depends_on","replan"]}}],"answer":null,"fallback":null},"unset":["answer","fallback"]}},{"$":"model","name":"plan_and_execute.result:Usage","value":{"fields":{"model_calls":0,"input_tokens":0,"output_tokens":0,"by_role":{},"by_step":{"$":"dict","value":[[1,{"$":"model","name":"plan_and_execute.result:Usage","value":{"fields":{"model_calls":1,"input_tokens":0,"output_tokens":0,"by_role":{},"by_step":{}},"unset":["input_tokens","output_tokens","by_role","by_step"]}}]]}},"unset":["model_calls","input_tokens","output_tokens","by_role"]}}]}');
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
INSERT INTO "plan_and_execute_runs" VALUES('values',1,'completed',1.7982051049039945602e+09,1.79820510503599929807e+09,19,NULL,1,1.79820510502799296376e+09);
CREATE TABLE plan_and_execute_tasks (
	number INTEGER NOT NULL, 
	run_id VARCHAR(255) NOT NULL, 
	task TEXT NOT NULL, 
	PRIMARY KEY (number), 
	UNIQUE (run_id)
);
INSERT INTO "plan_and_execute_tasks" VALUES(1,'values','"Keep every kind of value"');
COMMIT;
