package mysql

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// The specs in test/relay/stores refuse real servers. These are the kinds that they cannot start.
var _ = DescribeTable("A server is refused by name", func(known facts, cause string) {
	Expect(known.check()).To(MatchError(ContainSubstring(cause)))
},
	Entry(nil, facts{"version": "11.4.2-MariaDB-log", "wsrep_on": "ON"}, "Galera"),
	Entry(nil, facts{"version": "8.0.36-28.1", "wsrep_provider": "/usr/lib64/galera4/libgalera_smm.so"}, "Galera"),
	Entry(nil, facts{"version": "5.7.44-log"}, "MySQL 5.7.44 is not supported"),
	Entry(nil, facts{"version": "10.6.18-MariaDB"}, "MariaDB 10.6.18 is not supported"),
	Entry(nil, facts{"version": "8.0.11-TiDB-v8.1.0"}, "TiDB"),
	Entry(nil, facts{"version": "8.0.30-Vitess"}, "Vitess"),
)
