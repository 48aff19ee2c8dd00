"""The protobuf messages that define operators, nets and plans."""
