PRAGMA application_id = 1128419911;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE bindings (chat_id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "bindings" VALUES('6163087c-ad7d-4665-8fe0-fe2b8af5c208','{"chat_id":"6163087c-ad7d-4665-8fe0-fe2b8af5c208","channel_id":1509654156804096006,"title":"Add search","workspace":"/home/dev/shop","thread_id":1509654169764495360,"generation":0,"is_unbound":false,"was_starter_tried":true,"has_owner":true,"names":["Add search"],"name":"Add search","state":{"closed_by":null,"is_locked":false,"intent":null},"opened_at":0,"is_chat_archived":false,"is_chat_deleted":false,"read_up_to":1509654171383496704,"posted_up_to":1509654172826337280,"verbosity":null,"mirror":{"floor":0,"prompt_id":"24aef6d9-e684-4a93-b3b1-ad578fd3ffe0","prompted_at":1780000002.063,"updated_at":1780000002.063,"rewinds":0,"gaps":{},"verbosity":"normal","phase":"finished","progress":"","notice":"finished:576d901d2af6a19b795d:6d83659111320afd4c05","notice_at":1780000002.4295657,"owes_ping":false,"is_old_news":false,"fingerprint":"537-ef54084e-06c5b41b","found":null}}');
INSERT INTO "bindings" VALUES('8e99580f-0e29-4946-964f-1c373d40af2b','{"chat_id":"8e99580f-0e29-4946-964f-1c373d40af2b","channel_id":1509654156804096006,"title":"Fix login","workspace":"/home/dev/shop","thread_id":1509654173602283520,"generation":0,"is_unbound":false,"was_starter_tried":true,"has_owner":true,"names":["Fix login"],"name":"Fix login","state":{"closed_by":null,"is_locked":false,"intent":null},"opened_at":0,"is_chat_archived":false,"is_chat_deleted":false,"read_up_to":1509654178518007808,"posted_up_to":1509654178669002752,"verbosity":null,"mirror":{"floor":0,"prompt_id":"4dbff1a6-07ee-4f97-9c89-95b5c2c66535","prompted_at":1780000002.889,"updated_at":1780000004.051,"rewinds":0,"gaps":{},"verbosity":"normal","phase":"running","progress":"progress:0:4dbff1a6-07ee-4f97-9c89-95b5c2c66535","notice":"","notice_at":1780000003.6754754,"owes_ping":false,"is_old_news":false,"fingerprint":"","found":null}}');
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('commands:1509654156804096003:1509654156804096000','2c0d738465d494c9c40f');
INSERT INTO "facts" VALUES('first_start','1780000001.8587956');
INSERT INTO "facts" VALUES('has_adopted','yes');
INSERT INTO "facts" VALUES('overview:1509654156804096006','1509654156804096006 1509654169911296000');
INSERT INTO "facts" VALUES('store_id','2f92f87d2cb76d96');
CREATE TABLE items (
        chat_id TEXT NOT NULL, key TEXT NOT NULL, digest TEXT NOT NULL, post_count INTEGER NOT NULL,
        bubble_id TEXT, position INTEGER, is_gone INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (chat_id, key)
    ) WITHOUT ROWID;
INSERT INTO "items" VALUES('6163087c-ad7d-4665-8fe0-fe2b8af5c208','finished:576d901d2af6a19b795d:6d83659111320afd4c05','',1,NULL,NULL,0);
INSERT INTO "items" VALUES('6163087c-ad7d-4665-8fe0-fe2b8af5c208','progress:0:24aef6d9-e684-4a93-b3b1-ad578fd3ffe0','9d892f092eed03d46064',1,NULL,0,0);
INSERT INTO "items" VALUES('6163087c-ad7d-4665-8fe0-fe2b8af5c208','prompt:da62ad8fc6e8d0deaf45:24aef6d9-e684-4a93-b3b1-ad578fd3ffe0','21edd1a49e9587a0580d',1,'24aef6d9-e684-4a93-b3b1-ad578fd3ffe0',0,0);
INSERT INTO "items" VALUES('6163087c-ad7d-4665-8fe0-fe2b8af5c208','prose:3365be9a-55fb-403c-967b-4946a0d4b594','b2b90a10fb67287317f0',1,'3365be9a-55fb-403c-967b-4946a0d4b594',1,0);
INSERT INTO "items" VALUES('6163087c-ad7d-4665-8fe0-fe2b8af5c208','reply:1509654171383496704.0:None:obstacle','',1,NULL,NULL,0);
INSERT INTO "items" VALUES('8e99580f-0e29-4946-964f-1c373d40af2b','finished:d38ea36220fd12555c82:17c016b8319071236407','',1,NULL,NULL,0);
INSERT INTO "items" VALUES('8e99580f-0e29-4946-964f-1c373d40af2b','progress:0:17344f33-ad3f-4680-9b4c-632ce74f2e40','fe18affa0decc2ec611c',1,NULL,0,0);
INSERT INTO "items" VALUES('8e99580f-0e29-4946-964f-1c373d40af2b','progress:0:4dbff1a6-07ee-4f97-9c89-95b5c2c66535','f2284169feb9150e9de9',1,NULL,3,0);
INSERT INTO "items" VALUES('8e99580f-0e29-4946-964f-1c373d40af2b','prompt:809217f109372512bdc7:4dbff1a6-07ee-4f97-9c89-95b5c2c66535','cd49cca6fd2f0a0986f6',0,'4dbff1a6-07ee-4f97-9c89-95b5c2c66535',3,0);
INSERT INTO "items" VALUES('8e99580f-0e29-4946-964f-1c373d40af2b','prompt:e595cba5d8cc4ded190f:17344f33-ad3f-4680-9b4c-632ce74f2e40','09b60af8196f85e3fd38',1,'17344f33-ad3f-4680-9b4c-632ce74f2e40',0,0);
INSERT INTO "items" VALUES('8e99580f-0e29-4946-964f-1c373d40af2b','prose:0ae3235d-9378-4285-90a8-6e742055074a','f7b78fa4aeee0e678edc',1,'0ae3235d-9378-4285-90a8-6e742055074a',4,0);
INSERT INTO "items" VALUES('8e99580f-0e29-4946-964f-1c373d40af2b','prose:c1d26110-db2f-4098-8d87-09ca2f17b416','eb2ad9d70e228922f7c2',1,'c1d26110-db2f-4098-8d87-09ca2f17b416',2,0);
INSERT INTO "items" VALUES('8e99580f-0e29-4946-964f-1c373d40af2b','reply:1509654178518007808.0:None:turn','',1,NULL,NULL,0);
CREATE TABLE posts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, chat_id TEXT NOT NULL, item TEXT NOT NULL, part INTEGER NOT NULL,
        record TEXT, digest TEXT NOT NULL, shown TEXT NOT NULL DEFAULT '', attempt TEXT, message_id INTEGER,
        UNIQUE (chat_id, item, part)
    );
INSERT INTO "posts" VALUES(1,'6163087c-ad7d-4665-8fe0-fe2b8af5c208','prompt:da62ad8fc6e8d0deaf45:24aef6d9-e684-4a93-b3b1-ad578fd3ffe0',0,NULL,'f12a85d0fcc5f02cbc3d','f12a85d0fcc5f02cbc3d',NULL,1509654169944850432);
INSERT INTO "posts" VALUES(2,'6163087c-ad7d-4665-8fe0-fe2b8af5c208','progress:0:24aef6d9-e684-4a93-b3b1-ad578fd3ffe0',0,NULL,'9d892f092eed03d46064','9d892f092eed03d46064',NULL,1509654169995182080);
INSERT INTO "posts" VALUES(3,'6163087c-ad7d-4665-8fe0-fe2b8af5c208','prose:3365be9a-55fb-403c-967b-4946a0d4b594',0,NULL,'ddc0f5ca9f3725234dd5','ddc0f5ca9f3725234dd5',NULL,1509654170028736512);
INSERT INTO "posts" VALUES(4,'6163087c-ad7d-4665-8fe0-fe2b8af5c208','finished:576d901d2af6a19b795d:6d83659111320afd4c05',0,NULL,'afcc3a7bc11d77020ef2','afcc3a7bc11d77020ef2',NULL,1509654171366719488);
INSERT INTO "posts" VALUES(5,'6163087c-ad7d-4665-8fe0-fe2b8af5c208','reply:1509654171383496704.0:None:obstacle',0,'{"text":"⏳ Not sent yet. No route reaches this chat now.\n- `desktop`: Cursor''s Desktop Bridge is off. If Settings > Beta offers “Allow CLI to access desktop agents”, turn it on and restart Cursor.\n- `hook`: No hook is waiting on this chat. One will, for 55 minutes, when its next turn completes.\n- `paste`: There is no display to paste into. Log in to the desktop, or start the bridge from inside it.","file":null,"buttons":[{"action":"discard","subject":"1509654171383496704.0"}],"pings":false,"reply_to":1509654171383496704,"is_progress":false}','7ed3744b636503c48f4d','7ed3744b636503c48f4d',NULL,1509654172826337280);
INSERT INTO "posts" VALUES(6,'8e99580f-0e29-4946-964f-1c373d40af2b','prompt:e595cba5d8cc4ded190f:17344f33-ad3f-4680-9b4c-632ce74f2e40',0,NULL,'3c60ebc9c88a29f26234','3c60ebc9c88a29f26234',NULL,1509654173908467712);
INSERT INTO "posts" VALUES(7,'8e99580f-0e29-4946-964f-1c373d40af2b','progress:0:17344f33-ad3f-4680-9b4c-632ce74f2e40',0,NULL,'fe18affa0decc2ec611c','fe18affa0decc2ec611c',NULL,1509654173954605056);
INSERT INTO "posts" VALUES(8,'8e99580f-0e29-4946-964f-1c373d40af2b','prose:c1d26110-db2f-4098-8d87-09ca2f17b416',0,NULL,'34253e608d11ec069691','34253e608d11ec069691',NULL,1509654174000742400);
INSERT INTO "posts" VALUES(12,'8e99580f-0e29-4946-964f-1c373d40af2b','finished:d38ea36220fd12555c82:17c016b8319071236407',0,NULL,'3b0ce74153ac514cd236','3b0ce74153ac514cd236',NULL,1509654176487964672);
INSERT INTO "posts" VALUES(13,'8e99580f-0e29-4946-964f-1c373d40af2b','progress:0:4dbff1a6-07ee-4f97-9c89-95b5c2c66535',0,'{"text":"⚙️ **Working** · started <t:1780000004:R>","file":null,"buttons":[{"action":"stop","subject":"691c99c270ae2e716371"}],"pings":false,"reply_to":null,"is_progress":true}','f2284169feb9150e9de9','f2284169feb9150e9de9',NULL,1509654178367012864);
INSERT INTO "posts" VALUES(14,'8e99580f-0e29-4946-964f-1c373d40af2b','prose:0ae3235d-9378-4285-90a8-6e742055074a',0,NULL,'f98d0c6b91579c1f5ebc','f98d0c6b91579c1f5ebc',NULL,1509654178484453376);
INSERT INTO "posts" VALUES(15,'8e99580f-0e29-4946-964f-1c373d40af2b','reply:1509654178518007808.0:None:turn',0,'{"text":"⏳ The agent is working, so this goes when the turn ends. You can edit or delete it.","file":null,"buttons":[{"action":"send_now","subject":"1509654178518007808.0"}],"pings":false,"reply_to":1509654178518007808,"is_progress":false}','68e3c19205ee31346f85','68e3c19205ee31346f85',NULL,1509654178669002752);
CREATE TABLE replies (
        id INTEGER PRIMARY KEY, chat_id TEXT NOT NULL, receipt TEXT, is_alive INTEGER NOT NULL, record TEXT NOT NULL,
        UNIQUE (chat_id, receipt)
    );
INSERT INTO "replies" VALUES(1509654171383496704,'6163087c-ad7d-4665-8fe0-fe2b8af5c208',NULL,1,'{"id":1509654171383496704,"chat_id":"6163087c-ad7d-4665-8fe0-fe2b8af5c208","text":"And deploy","written_at":1780000002.476,"state":"queued","wait":"obstacle","reason":"No route reaches this chat now.\n- `desktop`: Cursor''s Desktop Bridge is off. If Settings > Beta offers “Allow CLI to access desktop agents”, turn it on and restart Cursor.\n- `hook`: No hook is waiting on this chat. One will, for 55 minutes, when its next turn completes.\n- `paste`: There is no display to paste into. Log in to the desktop, or start the bridge from inside it.","waited_for":null,"is_interrupted":false,"next_text":null,"is_withdrawn":false,"confirmed_at":null,"is_urgent":false,"route":null,"attempted_at":0,"doubts":0,"prompts_before":null,"receipt":null,"settled_at":null,"is_quiet":false,"reaction":"⏳"}');
INSERT INTO "replies" VALUES(1509654176513130496,'8e99580f-0e29-4946-964f-1c373d40af2b','4dbff1a6-07ee-4f97-9c89-95b5c2c66535',0,'{"id":1509654176513130496,"chat_id":"8e99580f-0e29-4946-964f-1c373d40af2b","text":"Fix it","written_at":1780000003.699,"state":"delivered","wait":null,"reason":"","waited_for":null,"is_interrupted":false,"next_text":null,"is_withdrawn":false,"confirmed_at":null,"is_urgent":false,"route":"hook","attempted_at":1780000003.726311,"doubts":0,"prompts_before":null,"receipt":"4dbff1a6-07ee-4f97-9c89-95b5c2c66535","settled_at":1780000004.0967638,"is_quiet":false,"reaction":"✅"}');
INSERT INTO "replies" VALUES(1509654178518007808,'8e99580f-0e29-4946-964f-1c373d40af2b',NULL,1,'{"id":1509654178518007808,"chat_id":"8e99580f-0e29-4946-964f-1c373d40af2b","text":"Then add a \"test\" 🧪","written_at":1780000004.177,"state":"queued","wait":"turn","reason":"","waited_for":"4dbff1a6-07ee-4f97-9c89-95b5c2c66535","is_interrupted":false,"next_text":null,"is_withdrawn":false,"confirmed_at":null,"is_urgent":false,"route":null,"attempted_at":0,"doubts":0,"prompts_before":null,"receipt":null,"settled_at":null,"is_quiet":false,"reaction":"⏳"}');
CREATE INDEX items_by_position ON items (chat_id, position);
CREATE INDEX posts_in_order ON posts (chat_id, id);
CREATE INDEX posts_due ON posts (chat_id, id) WHERE digest != shown OR attempt IS NOT NULL;
CREATE INDEX replies_alive ON replies (id) WHERE is_alive;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('posts',15);
COMMIT;
