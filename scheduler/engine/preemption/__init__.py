"""The engine's side of preemption: it checks what PostFilter plugins propose, and protects nominated pods."""
