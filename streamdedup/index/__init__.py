"""The segmented index in RocksDB: keys, postings, document records and their expiry."""
