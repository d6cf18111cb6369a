CREATE TABLE summary (id INTEGER PRIMARY KEY, json TEXT, crc32 INTEGER);
CREATE TABLE runs (id INTEGER PRIMARY KEY, map_T_run BLOB, crc32 INTEGER);
CREATE TABLE keyframes (id INTEGER PRIMARY KEY, run INTEGER, name TEXT, camera TEXT, stamp_ns INTEGER, confidence REAL,
    map_T_camera BLOB, intrinsics BLOB, x_m REAL, y_m REAL, z_m REAL, crc32 INTEGER);
CREATE INDEX keyframes_by_place ON keyframes (x_m, y_m);
CREATE TABLE keyframe_images (id INTEGER PRIMARY KEY, depth_mm BLOB, thumbnail BLOB, crc32 INTEGER);
CREATE TABLE fragments (id INTEGER PRIMARY KEY, keyframe INTEGER, label INTEGER, score REAL, confidence REAL,
    object_id INTEGER, first_seen_ns INTEGER, mask_top INTEGER, mask_left INTEGER, crc32 INTEGER);
CREATE INDEX fragments_by_keyframe ON fragments (keyframe);
CREATE TABLE fragment_pixels (id INTEGER PRIMARY KEY, mask BLOB, samples BLOB, crc32 INTEGER);
CREATE TABLE objects (id INTEGER PRIMARY KEY, json TEXT, points_m BLOB, viewpoints_m BLOB, floor_m BLOB, crc32 INTEGER);
CREATE TABLE crops (id INTEGER PRIMARY KEY, fragment INTEGER, quality INTEGER, opinion TEXT, embedding BLOB,
    crc32 INTEGER);
CREATE INDEX crops_by_fragment ON crops (fragment);
CREATE TABLE crop_images (id INTEGER PRIMARY KEY, jpeg BLOB, coverage BLOB, crc32 INTEGER);
CREATE TABLE edits (id INTEGER PRIMARY KEY, kind TEXT, target INTEGER, json TEXT, crc32 INTEGER);
CREATE TABLE successors (id INTEGER PRIMARY KEY, object_id INTEGER, crc32 INTEGER);
CREATE TABLE rooms (id INTEGER PRIMARY KEY, json TEXT, crc32 INTEGER);
