//! The URNs of Beam's model, which its messages give only as options of enum values.

pub mod transform {
    pub const IMPULSE: &str = "beam:transform:impulse:v1";
    pub const TEST_STREAM: &str = "beam:transform:teststream:v1";
    pub const GROUP_BY_KEY: &str = "beam:transform:group_by_key:v1";
    pub const FLATTEN: &str = "beam:transform:flatten:v1";
    pub const PAR_DO: &str = "beam:transform:pardo:v1";
    pub const WINDOW_INTO: &str = "beam:transform:window_into:v1";
    pub const MAP_WINDOWS: &str = "beam:transform:map_windows:v1";
    pub const MERGE_WINDOWS: &str = "beam:transform:merge_windows:v1";
    pub const TO_STRING: &str = "beam:transform:to_string:v1";
    pub const READ: &str = "beam:transform:read:v1";
    pub const PUBSUB_READ: &str = "beam:transform:pubsub_read:v1";
    pub const PUBSUB_WRITE: &str = "beam:transform:pubsub_write:v1";
    pub const PUBSUB_WRITE_V2: &str = "beam:transform:pubsub_write:v2";
    pub const RESHUFFLE: &str = "beam:transform:reshuffle:v1";
    pub const REDISTRIBUTE_BY_KEY: &str = "beam:transform:redistribute_by_key:v1";
    pub const REDISTRIBUTE_ARBITRARILY: &str = "beam:transform:redistribute_arbitrarily:v1";
    pub const COMBINE_PER_KEY: &str = "beam:transform:combine_per_key:v1";
    pub const PRECOMBINE: &str = "beam:transform:combine_per_key_precombine:v1";
    pub const MERGE_ACCUMULATORS: &str = "beam:transform:combine_per_key_merge_accumulators:v1";
    pub const EXTRACT_OUTPUTS: &str = "beam:transform:combine_per_key_extract_outputs:v1";
    pub const CONVERT_TO_ACCUMULATORS: &str = "beam:transform:combine_per_key_convert_to_accumulators:v1";
    pub const COMBINE_GROUPED_VALUES: &str = "beam:transform:combine_grouped_values:v1";
    pub const PAIR_WITH_RESTRICTION: &str = "beam:transform:sdf_pair_with_restriction:v1";
    pub const SPLIT_AND_SIZE: &str = "beam:transform:sdf_split_and_size_restrictions:v1";
    pub const PROCESS_RESTRICTIONS: &str = "beam:transform:sdf_process_sized_element_and_restrictions:v1";
    pub const PYTHON_COMPOSITE: &str = "beam:transform:generic_composite:v1";
    pub const PYTHON_PICKLED: &str = "beam:transform:pickled_python:v1";
    pub const SOURCE: &str = "beam:runner:source:v1";
    pub const SINK: &str = "beam:runner:sink:v1";
}

pub mod coder {
    pub const BYTES: &str = "beam:coder:bytes:v1";
    pub const STRING: &str = "beam:coder:string_utf8:v1";
    pub const BOOL: &str = "beam:coder:bool:v1";
    pub const VARINT: &str = "beam:coder:varint:v1";
    pub const DOUBLE: &str = "beam:coder:double:v1";
    pub const KV: &str = "beam:coder:kv:v1";
    pub const ITERABLE: &str = "beam:coder:iterable:v1";
    pub const STATE_BACKED_ITERABLE: &str = "beam:coder:state_backed_iterable:v1";
    pub const NULLABLE: &str = "beam:coder:nullable:v1";
    pub const SHARDED_KEY: &str = "beam:coder:sharded_key:v1";
    pub const LENGTH_PREFIX: &str = "beam:coder:length_prefix:v1";
    pub const GLOBAL_WINDOW: &str = "beam:coder:global_window:v1";
    pub const INTERVAL_WINDOW: &str = "beam:coder:interval_window:v1";
    pub const CUSTOM_WINDOW: &str = "beam:coder:custom_window:v1";
    pub const WINDOWED_VALUE: &str = "beam:coder:windowed_value:v1";
    pub const TIMER: &str = "beam:coder:timer:v1";
}

pub mod window_fn {
    pub const GLOBAL: &str = "beam:window_fn:global_windows:v1";
    pub const FIXED: &str = "beam:window_fn:fixed_windows:v1";
    pub const SLIDING: &str = "beam:window_fn:sliding_windows:v1";
    pub const SESSIONS: &str = "beam:window_fn:session_windows:v1";
    pub const JAVA: &str = "beam:window_fn:serialized_java:v1";
}

pub mod side_input {
    pub const ITERABLE: &str = "beam:side_input:iterable:v1";
    pub const MULTIMAP: &str = "beam:side_input:multimap:v1";
}

pub mod user_state {
    pub const BAG: &str = "beam:user_state:bag:v1";
    pub const MULTIMAP: &str = "beam:user_state:multimap:v1";
    pub const ORDERED_LIST: &str = "beam:user_state:ordered_list:v1";
}

pub mod environment {
    pub const DOCKER: &str = "beam:env:docker:v1";
    pub const PROCESS: &str = "beam:env:process:v1";
    pub const EXTERNAL: &str = "beam:env:external:v1";
    pub const DEFAULT: &str = "beam:env:default:v1";
    pub const ANY_OF: &str = "beam:env:anyof:v1";
}

pub mod requirement {
    pub const STATEFUL: &str = "beam:requirement:pardo:stateful:v1";
    pub const FINALIZATION: &str = "beam:requirement:pardo:finalization:v1";
    pub const STABLE_INPUT: &str = "beam:requirement:pardo:stable_input:v1";
    pub const TIME_SORTED_INPUT: &str = "beam:requirement:pardo:time_sorted_input:v1";
    pub const SPLITTABLE: &str = "beam:requirement:pardo:splittable_dofn:v1";
    pub const ON_WINDOW_EXPIRATION: &str = "beam:requirement:pardo:on_window_expiration:v1";
}

pub mod resource {
    pub const ACCELERATOR: &str = "beam:resources:accelerator:v1";
    pub const MIN_RAM_BYTES: &str = "beam:resources:min_ram_bytes:v1";
    pub const CPU_COUNT: &str = "beam:resources:cpu_count:v1";
    pub const MAX_ACTIVE_BUNDLES: &str = "beam:resources:max_active_bundles_per_worker:v1";
}
