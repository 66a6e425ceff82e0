//! Every feature of the endpoint, as cases that run on any transport.

pub(crate) mod batches;
pub(crate) mod calls;
pub(crate) mod completions;
pub(crate) mod futures;
pub(crate) mod keys;
pub(crate) mod messages;
pub(crate) mod modes;
pub(crate) mod peers;
pub(crate) mod remote;
pub(crate) mod sessions;
pub(crate) mod streams;
pub(crate) mod tasks;
pub(crate) mod waiting;

/// Makes a module of tests that run every case on `$fixture`. A case that is not listed here is
/// unused, which the compiler reports.
macro_rules! tests {
    ($(#[$attribute:meta])? $name:ident, $fixture:expr) => {
        mod $name {
            use super::*;

            suite::tests! { @cases [$(#[$attribute])?] $fixture;
                batches::one_pool_is_source_and_target_in_both_directions_at_once
                batches::a_notice_comes_once_every_part_has_landed
                batches::a_batch_that_fails_or_is_cancelled_sends_no_notice
                batches::a_write_with_data_fails_behind_a_write_that_failed
                batches::small_messages_pass_a_large_message_read_or_batch
                batches::foreign_memory_is_pooled_and_its_owner_dropped_last
                calls::bodies_of_any_size_go_both_ways_and_past_every_receive
                calls::a_late_or_dropped_call_frees_both_sides
                calls::a_call_that_gets_no_reply_is_told_why
                calls::a_server_bounds_its_requests_and_drains
                calls::a_reply_never_reaches_a_restarted_client
                calls::a_client_that_stops_keeps_no_other_out
                calls::threads_call_and_serve_beside_plain_messages
                calls::stray_messages_of_calls_are_dropped
                completions::silent_operations_are_counted_and_report_only_failure
                completions::errors_keep_their_place_among_successes
                completions::delivered_means_that_the_peer_has_the_message
                completions::a_completed_send_needs_no_further_poll
                futures::operations_are_futures
                futures::dropping_a_future_at_any_point_loses_no_message
                futures::a_dropped_receive_leaves_its_message_to_one_that_waits
                futures::a_receive_of_unknown_size_can_be_dropped_or_cancelled
                futures::many_dropped_receives_leave_their_messages_in_order
                futures::a_future_that_outlives_its_runtime_gets_an_answer
                keys::a_wrong_or_missing_key_is_refused_and_both_sides_are_told
                keys::another_job_at_a_peers_old_address_gets_nothing
                keys::a_peer_that_computes_in_the_middle_of_its_proof_gets_in
                messages::every_size_arrives_whether_or_not_it_is_expected
                messages::messages_of_all_sizes_are_matched_in_order
                messages::a_flood_in_both_directions_keeps_its_order
                messages::tags_masks_and_sources_select
                messages::an_endpoint_sends_every_way_to_itself
                messages::lists_gather_and_scatter
                messages::a_list_of_large_parts_arrives_or_is_cancelled
                messages::truncation_fails_one_receive_only
                messages::inject_leaves_at_once_or_not_at_all
                messages::injects_into_a_full_connection_need_no_further_poll
                messages::short_injects_past_the_budget_need_no_further_poll
                messages::the_users_own_memory_travels_and_comes_back
                messages::mapped_files_are_sent_and_filled
                messages::one_buffer_goes_to_many_peers_and_lands_in_parts
                messages::bad_posts_are_refused_with_their_memory
                modes::a_multi_receive_buffer_takes_messages_until_it_is_low
                modes::a_message_too_long_for_the_rest_goes_to_the_next_buffer
                modes::a_claimed_message_is_hidden_until_it_is_received
                modes::a_discarded_message_lets_its_sender_finish
                modes::a_message_of_unknown_size_gets_a_buffer_of_its_length
                modes::cancel_races_with_arrival_and_completes_once
                peers::a_stranger_can_be_answered_and_named_later
                peers::a_removed_peer_keeps_its_connection_and_its_messages
                peers::a_lost_peer_fails_all_that_waits_for_it_and_nothing_else
                peers::what_arrived_before_a_disconnect_is_delivered
                peers::a_restarted_peer_is_reachable_at_its_old_address
                peers::nobody_listening_is_an_error_at_the_deadline
                peers::another_eager_limit_is_refused_by_name
                peers::the_accept_policy_decides_who_connects
                peers::events_tell_of_peers_that_come_and_go
                peers::statistics_count_remote_memory_stalls_and_refusals
                peers::past_the_budget_an_awaited_message_still_gets_through
                remote::granted_memory_is_read_and_written
                remote::a_chosen_key_and_address_work_unless_a_device_chooses
                remote::lists_on_both_sides_are_one_run_of_bytes
                remote::the_target_hears_of_a_write_by_data_or_by_a_later_message
                remote::a_wrong_key_range_or_right_fails_and_changes_nothing
                remote::revoking_stops_a_write_that_is_under_way
                remote::a_key_works_through_every_endpoint_of_its_domain
                remote::atomics_work_in_all_three_forms
                remote::atomics_from_two_peers_never_see_the_same_value
                remote::a_bad_atomic_fails_and_changes_nothing
                remote::device_memory_that_cannot_be_used_is_a_clear_error
                sessions::a_sender_waits_at_the_limit_and_loses_nothing
                sessions::a_libfabric_sender_is_held_back_by_its_transport
                sessions::what_departed_peers_left_counts_towards_the_limit
                sessions::a_reply_goes_only_to_the_life_that_asked
                sessions::a_gap_is_reported_before_anything_later_flows
                sessions::a_peer_that_closes_with_everything_leaves_no_gap
                sessions::one_send_is_cancelled_and_the_others_go_on
                sessions::a_dropped_endpoint_delivers_to_a_peer_that_has_not_polled
                sessions::borrowed_memory_is_free_once_its_endpoint_is_dropped
                sessions::two_that_close_do_not_wait_for_each_others_receives
                streams::a_task_waits_to_peek_and_to_claim
                streams::the_message_of_a_dropped_receive_can_be_claimed
                streams::a_stream_keeps_the_order_and_loses_nothing_when_dropped
                streams::a_multi_receive_is_a_stream_of_pieces
                tasks::every_task_gets_its_own_answers
                tasks::a_task_that_blocks_in_place_keeps_no_other_from_its_message
                tasks::tasks_that_are_always_ready_take_turns
                waiting::the_descriptor_loses_no_wake_up
                waiting::a_deadline_wakes_the_descriptor
                waiting::an_idle_endpoint_sleeps
                waiting::a_closed_endpoint_sleeps
                waiting::a_progress_thread_serves_while_the_program_is_away
                waiting::messages_sent_just_before_close_arrive
                waiting::messages_sent_just_before_a_drop_arrive
                waiting::close_reports_what_was_not_delivered
                waiting::drop_does_not_wait_for_a_peer_that_never_answers
            }
        }
    };
    // For a fixture that differs from another only in how its links are opened.
    (@brief $(#[$attribute:meta])? $name:ident, $fixture:expr) => {
        mod $name {
            use super::*;

            suite::tests! { @cases [$(#[$attribute])?] $fixture;
                messages::every_size_arrives_whether_or_not_it_is_expected
                messages::an_endpoint_sends_every_way_to_itself
                peers::a_restarted_peer_is_reachable_at_its_old_address
                peers::the_accept_policy_decides_who_connects
                remote::granted_memory_is_read_and_written
                remote::atomics_work_in_all_three_forms
            }
        }
    };
    (@cases $attributes:tt $fixture:expr; $($module:ident::$case:ident)*) => {
        $(suite::tests! { @case $attributes $fixture; $module::$case })*
    };
    (@case [$($attribute:tt)*] $fixture:expr; $module:ident::$case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            suite::$module::$case(&$fixture);
        }
    };
}

pub(crate) use tests;
