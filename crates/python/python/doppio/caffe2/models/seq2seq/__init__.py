"""The parts of a translation model: encoders, decoders with attention, and beam search."""
