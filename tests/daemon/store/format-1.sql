-- A store in format 1, as the daemon wrote it. Never edit this: it stands for what users have on disk.
PRAGMA application_id = 1128419911;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE bindings (chat_id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "bindings" VALUES('chat-1','{"chat_id":"chat-1","channel_id":1585883256266424326,"title":"Fix login","workspace":"/home/dev/shop","thread_id":1585883259500232704,"generation":0,"is_unbound":false,"was_starter_tried":true,"has_owner":true,"names":["Fix login"],"name":"Fix login","state":{"closed_by":null,"is_locked":false,"intent":null},"opened_at":0,"is_chat_archived":false,"is_chat_deleted":false,"read_up_to":1585883283793641472,"posted_up_to":1585883285131624448,"verbosity":null,"mirror":{"floor":0,"prompt_id":"913fb9a3-9f7c-4919-b921-9f2be1a37fc7","prompted_at":1798174443.521,"rewinds":0,"gaps":{},"verbosity":"normal","phase":"waiting","progress":"progress:0:913fb9a3-9f7c-4919-b921-9f2be1a37fc7","notice":"ask:a4e49b1762c0a21d6e89","notice_at":1798174443.5671642,"owes_ping":false,"is_old_news":false,"fingerprint":"","found":null}}');
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('commands:1585883256266424323:1585883256266424320','361bd5faf2966896b567');
INSERT INTO "facts" VALUES('first_start','1798174433.1357265');
INSERT INTO "facts" VALUES('has_adopted','yes');
INSERT INTO "facts" VALUES('overview:1585883256266424326','1585883256266424326 1585883259563147264');
INSERT INTO "facts" VALUES('store_id','6a7a61dd6cd1714f');
CREATE TABLE items (
        chat_id TEXT NOT NULL, key TEXT NOT NULL, digest TEXT NOT NULL, post_count INTEGER NOT NULL,
        bubble_id TEXT, position INTEGER, is_gone INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (chat_id, key)
    ) WITHOUT ROWID;
INSERT INTO "items" VALUES('chat-1','ask:a4e49b1762c0a21d6e89','',1,NULL,NULL,0);
INSERT INTO "items" VALUES('chat-1','finished:19cfa0b5d0ca11f00fe8:2','',1,NULL,NULL,0);
INSERT INTO "items" VALUES('chat-1','finished:609c89603c00569daaf1:4','',1,NULL,NULL,0);
INSERT INTO "items" VALUES('chat-1','progress:0:5d51a301-218e-4b6a-8188-165dbf6818d5','9d892f092eed03d46064',1,NULL,2,0);
INSERT INTO "items" VALUES('chat-1','progress:0:913fb9a3-9f7c-4919-b921-9f2be1a37fc7','a684e823078ca0419688',1,NULL,4,0);
INSERT INTO "items" VALUES('chat-1','progress:0:a5d679d8-b62d-4bf7-9d03-a6b95a2207ac','9d892f092eed03d46064',1,NULL,0,0);
INSERT INTO "items" VALUES('chat-1','prompt:70f13aed296facf3ab16:913fb9a3-9f7c-4919-b921-9f2be1a37fc7','a30321b27226744338f0',1,'913fb9a3-9f7c-4919-b921-9f2be1a37fc7',4,0);
INSERT INTO "items" VALUES('chat-1','prompt:809217f109372512bdc7:5d51a301-218e-4b6a-8188-165dbf6818d5','cd49cca6fd2f0a0986f6',0,'5d51a301-218e-4b6a-8188-165dbf6818d5',2,0);
INSERT INTO "items" VALUES('chat-1','prompt:bfadb1fcc75b74a49084:a5d679d8-b62d-4bf7-9d03-a6b95a2207ac','b5906861dc5d1ce544d9',1,'a5d679d8-b62d-4bf7-9d03-a6b95a2207ac',0,0);
INSERT INTO "items" VALUES('chat-1','prose:033caa40-f8ec-42b4-9285-0f9348fb71cc','eae57c2a83932f75084f',1,'033caa40-f8ec-42b4-9285-0f9348fb71cc',1,0);
INSERT INTO "items" VALUES('chat-1','prose:10558eab-c38c-40ee-b1ba-31a45935ba00','1d8f07ddbef224bd7f3f',1,'10558eab-c38c-40ee-b1ba-31a45935ba00',5,0);
INSERT INTO "items" VALUES('chat-1','prose:4d5867e2-3764-4cb4-b00e-d993dbc3b0a5','2b473bf4fed26fc7510b',1,'4d5867e2-3764-4cb4-b00e-d993dbc3b0a5',3,0);
INSERT INTO "items" VALUES('chat-1','reply:1585883279490285568.1:None:unconfirmed','',1,NULL,NULL,0);
INSERT INTO "items" VALUES('chat-1','reply:1585883283793641472.0:None:obstacle','',1,NULL,NULL,0);
CREATE TABLE posts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, chat_id TEXT NOT NULL, item TEXT NOT NULL, part INTEGER NOT NULL,
        record TEXT, digest TEXT NOT NULL, shown TEXT NOT NULL DEFAULT '', attempt TEXT, message_id INTEGER,
        UNIQUE (chat_id, item, part)
    );
INSERT INTO "posts" VALUES(1,'chat-1','prompt:bfadb1fcc75b74a49084:a5d679d8-b62d-4bf7-9d03-a6b95a2207ac',0,NULL,'b6a8ee7c30e2aecf84b9','b6a8ee7c30e2aecf84b9',NULL,1585883259571535872);
INSERT INTO "posts" VALUES(2,'chat-1','progress:0:a5d679d8-b62d-4bf7-9d03-a6b95a2207ac',0,NULL,'9d892f092eed03d46064','9d892f092eed03d46064',NULL,1585883259592507392);
INSERT INTO "posts" VALUES(3,'chat-1','prose:033caa40-f8ec-42b4-9285-0f9348fb71cc',0,NULL,'b22af07173e602f4ff9c','b22af07173e602f4ff9c',NULL,1585883259609284608);
INSERT INTO "posts" VALUES(4,'chat-1','finished:19cfa0b5d0ca11f00fe8:2',0,NULL,'bd2bdc2d98f26cf2db82','bd2bdc2d98f26cf2db82',NULL,1585883260888547328);
INSERT INTO "posts" VALUES(5,'chat-1','progress:0:5d51a301-218e-4b6a-8188-165dbf6818d5',0,NULL,'9d892f092eed03d46064','9d892f092eed03d46064',NULL,1585883261186342912);
INSERT INTO "posts" VALUES(7,'chat-1','prose:4d5867e2-3764-4cb4-b00e-d993dbc3b0a5',0,NULL,'febfa20ee38cf2268ca4','febfa20ee38cf2268ca4',NULL,1585883261337337856);
INSERT INTO "posts" VALUES(8,'chat-1','finished:609c89603c00569daaf1:4',0,NULL,'fbaebf17b9b384f23ec0','fbaebf17b9b384f23ec0',NULL,1585883262645960704);
INSERT INTO "posts" VALUES(9,'chat-1','reply:1585883279490285568.1:None:unconfirmed',0,'{"text":"❓ This may not have arrived. It was handed to Cursor, but has not shown up in the chat. It will not be sent again by itself, and later replies wait for your choice.","file":null,"buttons":[{"action":"retry","subject":"1585883279490285568.1"},{"action":"skip","subject":"1585883279490285568.1"}],"pings":true,"reply_to":1585883279490285568,"is_progress":false}','bcd9bf87d27ad04a0b10','bcd9bf87d27ad04a0b10',NULL,1585883283806224384);
INSERT INTO "posts" VALUES(10,'chat-1','reply:1585883283793641472.0:None:obstacle',0,'{"text":"⏳ Not sent yet. An earlier reply in this thread has to go first, or be discarded.","file":null,"buttons":[{"action":"discard","subject":"1585883283793641472.0"}],"pings":false,"reply_to":1585883283793641472,"is_progress":false}','46d7c5fd7fbf2c543d9e','46d7c5fd7fbf2c543d9e',NULL,1585883285131624448);
INSERT INTO "posts" VALUES(11,'chat-1','prompt:70f13aed296facf3ab16:913fb9a3-9f7c-4919-b921-9f2be1a37fc7',0,'{"text":"-# 🧑 You, in Cursor\n> Deploy","file":null,"buttons":[],"pings":false,"reply_to":null,"is_progress":false}','1e2d5eb4977903aa3bbd','',NULL,NULL);
INSERT INTO "posts" VALUES(12,'chat-1','progress:0:913fb9a3-9f7c-4919-b921-9f2be1a37fc7',0,'{"text":"✋ **Waiting for you** · started <t:1798174443:R> · 1 tool call\nNow: Run `make deploy`","file":null,"buttons":[{"action":"stop","subject":"f2acc5e59dfa7597f0bd"}],"pings":false,"reply_to":null,"is_progress":true}','a684e823078ca0419688','',NULL,NULL);
INSERT INTO "posts" VALUES(13,'chat-1','prose:10558eab-c38c-40ee-b1ba-31a45935ba00',0,'{"text":"Not posted yet.","file":null,"buttons":[],"pings":false,"reply_to":null,"is_progress":false}','a634ce20ca266f74d236','',NULL,NULL);
INSERT INTO "posts" VALUES(14,'chat-1','ask:a4e49b1762c0a21d6e89',0,'{"text":"<@1585883256266424324> ✋ **Fix login** (shop) needs your approval\n```\nmake deploy\n```\n-# This needs the desk. No Cursor window has the companion extension running. Run `cursor-bridge install`, then open the project in an editor window. The Agents window loads no extensions, so a chat there needs the desk.","file":null,"buttons":[{"action":"approve","subject":"be59bc5187092a218c71"},{"action":"reject","subject":"be59bc5187092a218c71"}],"pings":true,"reply_to":null,"is_progress":false}','8bdafc1c69a43ef0c2ee','',NULL,NULL);
CREATE TABLE replies (
        id INTEGER PRIMARY KEY, chat_id TEXT NOT NULL, receipt TEXT, is_alive INTEGER NOT NULL, record TEXT NOT NULL,
        UNIQUE (chat_id, receipt)
    );
INSERT INTO "replies" VALUES(1585883260901130240,'chat-1','5d51a301-218e-4b6a-8188-165dbf6818d5',0,'{"id":1585883260901130240,"chat_id":"chat-1","text":"Fix it","written_at":1798174433.685,"state":"delivered","wait":null,"reason":"","waited_for":null,"is_interrupted":false,"next_text":null,"is_withdrawn":false,"confirmed_at":null,"is_urgent":false,"route":"desktop","attempted_at":1798174433.6933143,"doubts":0,"prompts_before":null,"receipt":"5d51a301-218e-4b6a-8188-165dbf6818d5","settled_at":1798174433.74158,"reaction":"✅"}');
INSERT INTO "replies" VALUES(1585883279490285568,'chat-1',NULL,1,'{"id":1585883279490285568,"chat_id":"chat-1","text":"Commit it","written_at":1798174438.117,"state":"unconfirmed","wait":null,"reason":"It was handed to Cursor, but has not shown up in the chat.","waited_for":null,"is_interrupted":false,"next_text":null,"is_withdrawn":false,"confirmed_at":null,"is_urgent":false,"route":"desktop","attempted_at":1798174438.1283653,"doubts":1,"prompts_before":["a5d679d8-b62d-4bf7-9d03-a6b95a2207ac","5d51a301-218e-4b6a-8188-165dbf6818d5"],"receipt":null,"settled_at":null,"reaction":"❓"}');
INSERT INTO "replies" VALUES(1585883283793641472,'chat-1',NULL,1,'{"id":1585883283793641472,"chat_id":"chat-1","text":"And push","written_at":1798174439.143,"state":"queued","wait":"obstacle","reason":"An earlier reply in this thread has to go first, or be discarded.","waited_for":"913fb9a3-9f7c-4919-b921-9f2be1a37fc7","is_interrupted":false,"next_text":null,"is_withdrawn":false,"confirmed_at":null,"is_urgent":false,"route":null,"attempted_at":0,"doubts":0,"prompts_before":null,"receipt":null,"settled_at":null,"reaction":"⏳"}');
CREATE INDEX items_by_position ON items (chat_id, position);
CREATE INDEX posts_in_order ON posts (chat_id, id);
CREATE INDEX posts_due ON posts (chat_id, id) WHERE digest != shown OR attempt IS NOT NULL;
CREATE INDEX replies_alive ON replies (id) WHERE is_alive;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('posts',14);
COMMIT;
