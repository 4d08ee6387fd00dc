"""Running on Kafka: routers fill the journal, slots read it, and Faust hands out the slots."""
