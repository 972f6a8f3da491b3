"""The Transition-Aware Graph Attention network."""
