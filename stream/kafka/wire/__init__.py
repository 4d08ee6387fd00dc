"""Moving messages to and from Kafka as whole record batches.

Client libraries make a Python call or object for each message, and those cost more than the models
do. kafka-python supplies the connections, the metadata, the requests and the compression.
"""
