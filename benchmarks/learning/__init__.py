"""What the benchmarks of the learners share: data, peers and plots."""
