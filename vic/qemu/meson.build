system_ss.add(when: 'CONFIG_VIRTIO_SCSI',
              if_true: [files('device.c', 'properties.c', 'query.c'), vic_dep],
              if_false: files('query-stub.c'))
