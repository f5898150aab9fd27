"""Stored state: Parquet snapshots, their manifests and the plan log."""
