# The keys are the flags of "culvert kafka" and "culvert pulsar": see their --help.
# Name your brokers, then:  systemctl enable --now culvert
# After a later change:     systemctl reload culvert

admin: 127.0.0.1:9644

kafka:
  - brokers: [kafka-1.example.com:9092]
    listen: 127.0.0.1:9092
