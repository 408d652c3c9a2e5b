PRAGMA application_id = 1128419911;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE bindings (chat_id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "bindings" VALUES('3dfea117-59fc-4744-81ba-d78f9ccb602a','{"chat_id":"3dfea117-59fc-4744-81ba-d78f9ccb602a","channel_id":1509654156804096006,"title":"Add search","workspace":"/home/dev/shop","thread_id":1509654170091651072,"generation":0,"is_unbound":false,"was_starter_tried":true,"has_owner":true,"names":["Add search"],"name":"Add search","state":{"closed_by":null,"is_locked":false,"intent":null},"opened_at":0,"is_chat_archived":false,"is_chat_deleted":false,"read_up_to":1509654171438022656,"posted_up_to":1509654172889251840,"verbosity":null,"mirror":{"floor":0,"prompt_id":"cd09899b-ccfc-431d-bd56-eed1b1992e85","prompted_at":1780000002.075,"updated_at":1780000002.075,"rewinds":0,"gaps":{},"verbosity":"normal","phase":"finished","progress":"","notice":"finished:8605965a2d868ca0d9c2:7816b7c90d06c02ff587","notice_at":1780000002.454772,"owes_ping":false,"is_old_news":false,"fingerprint":"537-340eadea-f6cc7553","found":null}}');
INSERT INTO "bindings" VALUES('cf6e592a-a845-4712-bbd9-c32fd0356b0d','{"chat_id":"cf6e592a-a845-4712-bbd9-c32fd0356b0d","channel_id":1509654156804096006,"title":"Fix login","workspace":"/home/dev/shop","thread_id":1509654173547757568,"generation":0,"is_unbound":false,"was_starter_tried":true,"has_owner":true,"names":["Fix login"],"name":"Fix login","state":{"closed_by":null,"is_locked":false,"intent":null},"opened_at":0,"is_chat_archived":false,"is_chat_deleted":false,"read_up_to":1509654178186657793,"posted_up_to":1509654178371207168,"verbosity":null,"mirror":{"floor":0,"prompt_id":"a0db687d-b5a1-4ca4-b4c3-9e1579b338da","prompted_at":1780000002.893,"updated_at":1780000004.006,"rewinds":0,"gaps":{},"verbosity":"normal","phase":"running","progress":"progress:0:a0db687d-b5a1-4ca4-b4c3-9e1579b338da","notice":"","notice_at":1780000003.5963595,"owes_ping":false,"is_old_news":false,"fingerprint":"","found":null}}');
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('commands:1509654156804096003:1509654156804096000','2c0d738465d494c9c40f');
INSERT INTO "facts" VALUES('first_start','1780000001.837453');
INSERT INTO "facts" VALUES('has_adopted','yes');
INSERT INTO "facts" VALUES('overview:1509654156804096006','1509654156804096006 1509654169768689664');
INSERT INTO "facts" VALUES('store_id','d94d692e3a64cfe9');
CREATE TABLE items (
        chat_id TEXT NOT NULL, key TEXT NOT NULL, digest TEXT NOT NULL, post_count INTEGER NOT NULL,
        bubble_id TEXT, position INTEGER, is_gone INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (chat_id, key)
    ) WITHOUT ROWID;
INSERT INTO "items" VALUES('3dfea117-59fc-4744-81ba-d78f9ccb602a','finished:8605965a2d868ca0d9c2:7816b7c90d06c02ff587','',1,NULL,NULL,0);
INSERT INTO "items" VALUES('3dfea117-59fc-4744-81ba-d78f9ccb602a','progress:0:cd09899b-ccfc-431d-bd56-eed1b1992e85','9d892f092eed03d46064',1,NULL,0,0);
INSERT INTO "items" VALUES('3dfea117-59fc-4744-81ba-d78f9ccb602a','prompt:da62ad8fc6e8d0deaf45:cd09899b-ccfc-431d-bd56-eed1b1992e85','21edd1a49e9587a0580d',1,'cd09899b-ccfc-431d-bd56-eed1b1992e85',0,0);
INSERT INTO "items" VALUES('3dfea117-59fc-4744-81ba-d78f9ccb602a','prose:dc45659e-7610-4e97-9a78-65e87225aa3b','b2b90a10fb67287317f0',1,'dc45659e-7610-4e97-9a78-65e87225aa3b',1,0);
INSERT INTO "items" VALUES('3dfea117-59fc-4744-81ba-d78f9ccb602a','reply:1509654171438022656.0:None:obstacle','',1,NULL,NULL,0);
INSERT INTO "items" VALUES('cf6e592a-a845-4712-bbd9-c32fd0356b0d','finished:4d7dd115f29a467eb2c2:baf8158e2d0459b04ada','',1,NULL,NULL,0);
INSERT INTO "items" VALUES('cf6e592a-a845-4712-bbd9-c32fd0356b0d','progress:0:201dca1a-a3cf-403a-aa57-7a9a63c27266','fe18affa0decc2ec611c',1,NULL,0,0);
INSERT INTO "items" VALUES('cf6e592a-a845-4712-bbd9-c32fd0356b0d','progress:0:a0db687d-b5a1-4ca4-b4c3-9e1579b338da','560f76e0dc79733a378c',1,NULL,3,0);
INSERT INTO "items" VALUES('cf6e592a-a845-4712-bbd9-c32fd0356b0d','prompt:809217f109372512bdc7:a0db687d-b5a1-4ca4-b4c3-9e1579b338da','cd49cca6fd2f0a0986f6',0,'a0db687d-b5a1-4ca4-b4c3-9e1579b338da',3,0);
INSERT INTO "items" VALUES('cf6e592a-a845-4712-bbd9-c32fd0356b0d','prompt:e595cba5d8cc4ded190f:201dca1a-a3cf-403a-aa57-7a9a63c27266','09b60af8196f85e3fd38',1,'201dca1a-a3cf-403a-aa57-7a9a63c27266',0,0);
INSERT INTO "items" VALUES('cf6e592a-a845-4712-bbd9-c32fd0356b0d','prose:0b6d31bd-e769-44d2-aa03-0b1db4516dbe','f7b78fa4aeee0e678edc',1,'0b6d31bd-e769-44d2-aa03-0b1db4516dbe',4,0);
INSERT INTO "items" VALUES('cf6e592a-a845-4712-bbd9-c32fd0356b0d','prose:f04741e3-d969-4c77-a84b-d32ce10c38ec','eb2ad9d70e228922f7c2',1,'f04741e3-d969-4c77-a84b-d32ce10c38ec',2,0);
INSERT INTO "items" VALUES('cf6e592a-a845-4712-bbd9-c32fd0356b0d','reply:1509654178186657793.0:None:turn','',1,NULL,NULL,0);
CREATE TABLE posts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, chat_id TEXT NOT NULL, item TEXT NOT NULL, part INTEGER NOT NULL,
        record TEXT, digest TEXT NOT NULL, shown TEXT NOT NULL DEFAULT '', attempt TEXT, message_id INTEGER,
        UNIQUE (chat_id, item, part)
    );
INSERT INTO "posts" VALUES(1,'3dfea117-59fc-4744-81ba-d78f9ccb602a','prompt:da62ad8fc6e8d0deaf45:cd09899b-ccfc-431d-bd56-eed1b1992e85',0,NULL,'f12a85d0fcc5f02cbc3d','f12a85d0fcc5f02cbc3d',NULL,1509654170410418176);
INSERT INTO "posts" VALUES(2,'3dfea117-59fc-4744-81ba-d78f9ccb602a','progress:0:cd09899b-ccfc-431d-bd56-eed1b1992e85',0,NULL,'9d892f092eed03d46064','9d892f092eed03d46064',NULL,1509654170511081472);
INSERT INTO "posts" VALUES(3,'3dfea117-59fc-4744-81ba-d78f9ccb602a','prose:dc45659e-7610-4e97-9a78-65e87225aa3b',0,NULL,'ddc0f5ca9f3725234dd5','ddc0f5ca9f3725234dd5',NULL,1509654170653687808);
INSERT INTO "posts" VALUES(4,'3dfea117-59fc-4744-81ba-d78f9ccb602a','finished:8605965a2d868ca0d9c2:7816b7c90d06c02ff587',0,NULL,'afcc3a7bc11d77020ef2','afcc3a7bc11d77020ef2',NULL,1509654171404468224);
INSERT INTO "posts" VALUES(5,'3dfea117-59fc-4744-81ba-d78f9ccb602a','reply:1509654171438022656.0:None:obstacle',0,'{"text":"⏳ Not sent yet. No route reaches this chat now.\n- `desktop`: Cursor''s Desktop Bridge is off. If Settings > Beta offers “Allow CLI to access desktop agents”, turn it on and restart Cursor.\n- `hook`: No hook is waiting on this chat. One will, for 55 minutes, when its next turn completes.\n- `paste`: There is no display to paste into. Log in to the desktop, or start the bridge from inside it.","file":null,"buttons":[{"action":"discard","subject":"1509654171438022656.0"}],"pings":false,"reply_to":1509654171438022656,"is_progress":false}','40feed4586a9778f6c4d','40feed4586a9778f6c4d',NULL,1509654172889251840);
INSERT INTO "posts" VALUES(6,'cf6e592a-a845-4712-bbd9-c32fd0356b0d','prompt:e595cba5d8cc4ded190f:201dca1a-a3cf-403a-aa57-7a9a63c27266',0,NULL,'3c60ebc9c88a29f26234','3c60ebc9c88a29f26234',NULL,1509654173774249984);
INSERT INTO "posts" VALUES(7,'cf6e592a-a845-4712-bbd9-c32fd0356b0d','progress:0:201dca1a-a3cf-403a-aa57-7a9a63c27266',0,'{"text":"🏁 Worked for 0s · 1 tool call, 1 failed","file":null,"buttons":[],"pings":false,"reply_to":null,"is_progress":true}','fe18affa0decc2ec611c','fe18affa0decc2ec611c',NULL,1509654173887496192);
INSERT INTO "posts" VALUES(8,'cf6e592a-a845-4712-bbd9-c32fd0356b0d','prose:f04741e3-d969-4c77-a84b-d32ce10c38ec',0,NULL,'34253e608d11ec069691','34253e608d11ec069691',NULL,1509654173946216448);
INSERT INTO "posts" VALUES(12,'cf6e592a-a845-4712-bbd9-c32fd0356b0d','finished:4d7dd115f29a467eb2c2:baf8158e2d0459b04ada',0,NULL,'3b0ce74153ac514cd236','3b0ce74153ac514cd236',NULL,1509654176173391872);
INSERT INTO "posts" VALUES(13,'cf6e592a-a845-4712-bbd9-c32fd0356b0d','progress:0:a0db687d-b5a1-4ca4-b4c3-9e1579b338da',0,'{"text":"⚙️ **Working** · started <t:1780000004:R>","file":null,"buttons":[{"action":"stop","subject":"0a4ee52ee3c741c0cda5"}],"pings":false,"reply_to":null,"is_progress":true}','560f76e0dc79733a378c','560f76e0dc79733a378c',NULL,1509654178052440064);
INSERT INTO "posts" VALUES(14,'cf6e592a-a845-4712-bbd9-c32fd0356b0d','prose:0b6d31bd-e769-44d2-aa03-0b1db4516dbe',0,NULL,'f98d0c6b91579c1f5ebc','f98d0c6b91579c1f5ebc',NULL,1509654178186657792);
INSERT INTO "posts" VALUES(15,'cf6e592a-a845-4712-bbd9-c32fd0356b0d','reply:1509654178186657793.0:None:turn',0,'{"text":"⏳ The agent is working, so this goes when the turn ends. You can edit or delete it.","file":null,"buttons":[{"action":"send_now","subject":"1509654178186657793.0"}],"pings":false,"reply_to":1509654178186657793,"is_progress":false}','561186c779d76a5efbc8','561186c779d76a5efbc8',NULL,1509654178371207168);
CREATE TABLE replies (
        id INTEGER PRIMARY KEY, chat_id TEXT NOT NULL, receipt TEXT, is_alive INTEGER NOT NULL, record TEXT NOT NULL,
        UNIQUE (chat_id, receipt)
    );
INSERT INTO "replies" VALUES(1509654171438022656,'3dfea117-59fc-4744-81ba-d78f9ccb602a',NULL,1,'{"id":1509654171438022656,"chat_id":"3dfea117-59fc-4744-81ba-d78f9ccb602a","text":"And deploy","written_at":1780000002.489,"state":"queued","wait":"obstacle","reason":"No route reaches this chat now.\n- `desktop`: Cursor''s Desktop Bridge is off. If Settings > Beta offers “Allow CLI to access desktop agents”, turn it on and restart Cursor.\n- `hook`: No hook is waiting on this chat. One will, for 55 minutes, when its next turn completes.\n- `paste`: There is no display to paste into. Log in to the desktop, or start the bridge from inside it.","waited_for":null,"is_interrupted":false,"next_text":null,"is_withdrawn":false,"confirmed_at":null,"is_urgent":false,"route":null,"attempted_at":0,"doubts":0,"prompts_before":null,"receipt":null,"settled_at":null,"is_quiet":false,"reaction":"⏳"}');
INSERT INTO "replies" VALUES(1509654176190169088,'cf6e592a-a845-4712-bbd9-c32fd0356b0d','a0db687d-b5a1-4ca4-b4c3-9e1579b338da',0,'{"id":1509654176190169088,"chat_id":"cf6e592a-a845-4712-bbd9-c32fd0356b0d","text":"Fix it","written_at":1780000003.622,"state":"delivered","wait":null,"reason":"","waited_for":null,"is_interrupted":false,"next_text":null,"is_withdrawn":false,"confirmed_at":null,"is_urgent":false,"route":"hook","attempted_at":1780000003.6610296,"doubts":0,"prompts_before":null,"receipt":"a0db687d-b5a1-4ca4-b4c3-9e1579b338da","settled_at":1780000004.0243044,"is_quiet":false,"reaction":"✅"}');
INSERT INTO "replies" VALUES(1509654178186657793,'cf6e592a-a845-4712-bbd9-c32fd0356b0d',NULL,1,'{"id":1509654178186657793,"chat_id":"cf6e592a-a845-4712-bbd9-c32fd0356b0d","text":"Then add a \"test\" 🧪","written_at":1780000004.098,"state":"queued","wait":"turn","reason":"","waited_for":"a0db687d-b5a1-4ca4-b4c3-9e1579b338da","is_interrupted":false,"next_text":null,"is_withdrawn":false,"confirmed_at":null,"is_urgent":false,"route":null,"attempted_at":0,"doubts":0,"prompts_before":null,"receipt":null,"settled_at":null,"is_quiet":false,"reaction":"⏳"}');
CREATE INDEX items_by_position ON items (chat_id, position);
CREATE INDEX posts_in_order ON posts (chat_id, id);
CREATE INDEX posts_due ON posts (chat_id, id) WHERE digest != shown OR attempt IS NOT NULL;
CREATE INDEX replies_alive ON replies (id) WHERE is_alive;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('posts',15);
COMMIT;
