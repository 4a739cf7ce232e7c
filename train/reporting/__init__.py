"""What a run tells its user: metrics, TensorBoard events, progress and plots."""
