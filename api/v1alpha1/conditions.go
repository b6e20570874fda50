package v1alpha1

// Conditions that are always present.
const (
	Ready         = "Ready"
	DatabaseReady = "DatabaseReady"
	SchemaReady   = "SchemaReady"
	Delivering    = "Delivering"
	ConfigCurrent = "ConfigCurrent"
)

// Conditions that are present only while true. While Ready is false, exactly one of the first three is true.
const (
	Reconciling        = "Reconciling"
	Stalled            = "Stalled"
	Paused             = "Paused"
	UpgradePending     = "UpgradePending"
	Upgrading          = "Upgrading"
	PublisherOpen      = "PublisherOpen"
	RowsUndeliverable  = "RowsUndeliverable"
	ConsumerLagging    = "ConsumerLagging"
	InitializerMissing = "InitializerMissing"
	UpkeepFailing      = "UpkeepFailing"
)

// Reasons for a healthy state.
const (
	ReasonDelivering   = "Delivering"
	ReasonScaledToZero = "ScaledToZero"
	ReasonConnected    = "Connected"
	ReasonMigrated     = "Migrated"
	ReasonLoaded       = "Loaded"
)

// Reasons for work in progress.
const (
	ReasonMigrating         = "Migrating"
	ReasonRollingOut        = "RollingOut"
	ReasonConfigPropagating = "ConfigPropagating"
	ReasonPaused            = "Paused"
	ReasonUpgradeQueued     = "UpgradeQueued"
	ReasonUpgradeHalted     = "UpgradeHalted"
	ReasonUpgradeStarted    = "UpgradeStarted"
	ReasonNoReports         = "NoReports"
)

// Reasons for faults that the operator finds. Relays and the migration report further ones.
const (
	ReasonInvalidSpec      = "InvalidSpec"
	ReasonSecretMissing    = "SecretMissing"
	ReasonNameTaken        = "NameTaken"
	ReasonChildEdited      = "ChildEdited"
	ReasonAPIError         = "APIError"
	ReasonPodsNotCreated   = "PodsNotCreated"
	ReasonUnschedulable    = "Unschedulable"
	ReasonPodNotStarting   = "PodNotStarting"
	ReasonImagePullFailed  = "ImagePullFailed"
	ReasonCrashLoop        = "CrashLoop"
	ReasonContainerFailed  = "ContainerFailed"
	ReasonRelayUnreachable = "RelayUnreachable"
	ReasonRelayLagging     = "RelayLagging"
	ReasonDeploymentPaused = "DeploymentPaused"
	ReasonRolloutStuck     = "RolloutStuck"
)

// Reasons for warnings, which do not affect Ready.
const (
	ReasonLongTransaction = "LongTransaction"
	ReasonRowsSkipped     = "RowsSkipped"
	ReasonConsumerBehind  = "ConsumerBehind"
	ReasonCursorInvalid   = "CursorInvalid"
	ReasonStreamsInRails  = "StreamsInRails"
	ReasonTrimFailed      = "TrimFailed"
)
