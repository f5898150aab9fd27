"""Update rules, covariance forms, compaction and the merge of shards."""
